"""`features`: computing blocks, seeing what the search kept, pinning it, and taking the frames away."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd

from oofstack.competition.errors import UserError, unknown
from oofstack.competition.folds import Fold
from oofstack.competition.settings_file import set_entry
from oofstack.features.builtin.found import PINNED, Feature, feature_name
from oofstack.features.frames import join
from oofstack.features.graph import RowSet
from oofstack.project import Project, open_project
from oofstack.request import Request
from oofstack.workspace import SETTINGS


class FoldFrames(NamedTuple):
    """Each is indexed by its rows' ids. The fitting rows' supervised columns are cross-fitted."""

    fit: pd.DataFrame
    valid: pd.DataFrame
    test: pd.DataFrame | None


def features(request: Request, blocks: Sequence[str] | None = None, pin: Sequence[str] = ()) -> dict[str, Any]:
    with open_project(request) as project:
        names, graph, folds = _names(project, blocks), project.graph, project.contest.plan.folds
        sources = {name: [graph.values(name, fold, graph.train) for fold in folds] for name in names}
        project.coordinator.finish(one for values in sources.values() for one in values)
        rows = [
            {
                "name": name,
                "columns": list(project.coordinator.get(values[0]).columns),
                "seconds": round(
                    sum(record.seconds for step, record in project.coordinator.done.items() if step.subject == name), 2
                ),
            }
            for name, values in sources.items()
        ]
        if pin:
            _pin(project, pin)
        found = found_features(project) if pin or graph.registry.ours("search") in names else {}
        kept = [{"name": feature_name(feature), "folds": times} for feature, times in found.items()]
        return {"blocks": rows, "found": kept, "pinned": list(pin), "computed": project.computed()}


def found_features(project: Project) -> dict[Feature, int]:
    """What the search kept, and in how many folds: those most agreed on first."""
    search = project.graph.registry.ours("search")
    choices = [project.graph.planned(search, fold) for fold in project.contest.plan.folds]
    project.coordinator.finish(choices)
    counts = Counter(tuple(feature) for choice in choices for feature in project.coordinator.get(choice)["features"])
    return dict(counts.most_common())


def frames(request: Request, blocks: Sequence[str] | None, fold: int | None) -> FoldFrames:
    with open_project(request) as project:
        return fold_frames(project, blocks, find_fold(project, fold))


def find_fold(project: Project, number: int | None) -> Fold:
    """None is the fit on all rows."""
    plan = project.contest.plan
    if number is not None and not 0 <= number < len(plan.folds):
        raise UserError(f"There is no fold {number}. They run from 0 to {len(plan.folds) - 1}.")
    return plan.refit if number is None else plan.folds[number]


def fold_frames(project: Project, blocks: Sequence[str] | None, fold: Fold) -> FoldFrames:
    graph, names = project.graph, _names(project, blocks)

    def frame(rows: RowSet) -> pd.DataFrame:
        joined = join({name: project.coordinator.get(graph.values(name, fold, rows)) for name in names})
        return joined.set_axis(id_index(project, rows))

    train = frame(graph.train)
    test = frame(graph.test).copy() if graph.test else None
    return FoldFrames(train.take(fold.fit), train.take(fold.valid), test)


def id_index(project: Project, rows: RowSet) -> pd.Index:
    """The rows' ids, typed as pandas would read them, so that they join with the user's own frames."""
    contest = project.contest
    ids = contest.train_ids if rows == project.graph.train else contest.test_ids
    index = pd.Index(ids, name=contest.settings.id or "id")
    whole = index.str.fullmatch(r"0|-?[1-9]\d{0,17}").all()
    return index.astype("int64") if whole else index


def _names(project: Project, blocks: Sequence[str] | None) -> tuple[str, ...]:
    used = (name for member in project.roster.members().values() for name in member.blocks)
    return project.roster.blocks(blocks or ["default", *used])


def _pin(project: Project, names: Sequence[str]) -> None:
    known = {feature_name(feature): list(feature) for feature in found_features(project)}
    entry = {"use": project.graph.registry.ours("found"), "features": []} | project.contest.settings.blocks.get(
        PINNED, {}
    )
    for name in names:
        if name not in known:
            raise unknown("found feature", name, known)
        if known[name] not in entry["features"]:
            entry["features"] = [*entry["features"], known[name]]
    set_entry(project.workspace.folder / SETTINGS, "blocks", PINNED, entry)
