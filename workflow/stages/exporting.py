"""`export`: predictions, folds and features, for a team-mate or another tool."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from oofstack.competition.arrays import Array
from oofstack.competition.contest import Contest
from oofstack.competition.submission import submission_bytes
from oofstack.finals import candidates
from oofstack.project import Project, open_project
from oofstack.request import Request
from oofstack.saved import member_outputs
from oofstack.snapshots import Snapshot
from oofstack.stages.features import find_fold, fold_frames, id_index
from oofstack.stages.train import train_all, train_named


def oof(request: Request, members: Sequence[str] | None = None) -> pd.DataFrame:
    with open_project(request) as project:
        contest, columns = project.contest, {}
        for name, snapshot in _snapshots(project, members).items():
            values = project.snapshots.predictions(snapshot, contest).oof
            for index, output in enumerate(contest.truth.outputs if values is not None else ()):
                title = name if len(contest.truth.outputs) == 1 else f"{name}: {output}"
                columns[title] = pd.DataFrame(np.asarray(values)[:, :, index]).mean().to_numpy()
        return pd.DataFrame(columns, id_index(project, project.graph.train))[: contest.own_rows]


def export_predictions(request: Request, out: Path | None, members: Sequence[str] | None) -> dict[str, Any]:
    """folds.csv, and NAME-oof.csv and NAME-test.csv for each member, in the form that `import` reads."""
    with open_project(request) as project:
        contest, test, snapshots = project.contest, project.graph.test, _snapshots(project, members)
        repeats, rows = np.nonzero(contest.plan.mask)
        folds, outputs = _folds(contest), list(contest.truth.outputs)
        files = {"folds.csv": folds}

        def beside(keys: pd.DataFrame, values: Array) -> pd.DataFrame:
            return pd.concat([keys, pd.DataFrame(values, columns=outputs)], axis=1)

        for name, snapshot in snapshots.items():
            if (values := project.snapshots.predictions(snapshot, contest).oof) is not None:
                own = folds if snapshot.plan_key == contest.plan.key else folds.drop(columns="fold")
                files[f"{name}-oof.csv"] = beside(own, values[repeats % len(values), rows])
        for name, values in member_outputs(project, snapshots, test, len(contest.test_ids)).items() if test else ():
            ids = pd.DataFrame({folds.columns[0]: contest.test_ids})
            files[f"{name}-test.csv"] = beside(ids, values)
        return _write(project, out, {name: submission_bytes(frame) for name, frame in files.items()})


def export_features(
    request: Request, out: Path | None, blocks: Sequence[str] | None, fold: int | None
) -> dict[str, Any]:
    """fold-K-fit, -valid and -test.parquet, each indexed by id. Supervised columns differ between folds."""
    with open_project(request) as project:
        written = []
        for number in range(len(project.contest.plan.folds)) if fold is None else [fold]:
            frames = fold_frames(project, blocks, find_fold(project, number))._asdict()
            files = {
                f"fold-{number}-{part}.parquet": frame.to_parquet()
                for part, frame in frames.items()
                if frame is not None
            }
            written += _write(project, out, files)["files"]
        return {"files": written}


def _snapshots(project: Project, members: Sequence[str] | None) -> dict[str, Snapshot]:
    return train_named(project, members) if members else candidates(project, train_all(project).results(), {})[0]


def _folds(contest: Contest) -> pd.DataFrame:
    """A row for each validated row of each repeat."""
    repeats, rows = np.nonzero(contest.plan.mask)
    columns = {contest.settings.id or "id": contest.train_ids[rows], "fold": contest.plan.numbers[repeats, rows]}
    return pd.DataFrame(columns | ({"repeat": repeats} if contest.plan.repeats > 1 else {}))


def _write(project: Project, out: Path | None, files: Mapping[str, bytes]) -> dict[str, Any]:
    folder = (out or project.workspace.folder / "export").resolve()
    for name in files:
        project.check_destination(folder / name)
    return {
        "files": [
            str(project.workspace.write_result(folder / name, content, project.tell)) for name, content in files.items()
        ]
    }
