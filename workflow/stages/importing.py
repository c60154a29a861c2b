"""`import`: someone else's predictions as a member."""

from typing import Any

import numpy as np

from oofstack.competition.errors import UserError
from oofstack.competition.outside import Outside
from oofstack.competition.predictions import Predictions
from oofstack.competition.scoring import score_outputs
from oofstack.display import spell
from oofstack.finals import check_not_an_ensemble, doubt
from oofstack.models.member import check_name
from oofstack.project import open_project
from oofstack.request import Request
from oofstack.snapshots import IMPORTED, Snapshot, test_key
from oofstack.trainer import finite


def import_predictions(
    request: Request,
    name: str,
    oof: Any,
    test: Any,
    *,
    folds: Any = None,
    same_folds: bool = False,
    trust: bool = False,
) -> dict[str, Any]:
    """Each of `oof`, `test` and `folds` is a path, a DataFrame, an array or None."""
    check_name(name)
    with open_project(request) as project:
        contest, plan = project.contest, project.contest.plan
        if name in project.roster.members():
            raise UserError(f"{name!r} is the name of one of this workspace's own members. Choose another.")
        check_not_an_ensemble(project, name)
        if (test is None) != (contest.test is None) or (oof is None and test is None):
            raise UserError(
                "Give --oof, and --test exactly when the competition has test rows. --test alone will do too."
            )
        values, score, aligned = None, None, None
        if oof is not None:
            ids = contest.train_ids[: contest.own_rows]
            given = Outside(oof, "the out-of-fold predictions", contest, ids)
            values = given.outputs(plan.mask[:, : len(ids)].sum(axis=0) > 0, contest.truth.labels)
            values = values[np.arange(plan.repeats) % len(values)]
            aligned = (
                given.on_our_folds()
                if folds is None
                else Outside(folds, "the folds", contest, ids).on_our_folds(folds_only=True)
            )
            aligned = same_folds or None if aligned is None else aligned
            score = score_outputs(contest.metric, contest.truth, plan.folds, values)
        answers = None
        if test is not None:
            answers = Outside(test, "the test predictions", contest, contest.test_ids).outputs(
                np.ones(len(contest.test_ids), bool)
            )
        plan_key = plan.key if aligned else None
        predictions = Predictions(values, None, contest.truth.outputs, contest.rows_key, plan_key)
        snapshot = Snapshot(
            name=name,
            family=IMPORTED,
            recipe={"trust": trust},
            oof=project.store.put(predictions),
            rows_key=contest.rows_key,
            plan_key=plan_key,
            metric=contest.metric.name,
            score=finite(score.score) if score else None,
            stderr=finite(score.stderr) if score else None,
            folds=[finite(value) for value in score.folds] if score else [],
            seconds=0.0,
            test=None if answers is None else project.store.put(answers),
            test_key=test_key(contest, IMPORTED),
        )
        snapshot = project.snapshots.keep(snapshot)
        ours = {title: one for title, one in project.snapshots.latest().items() if one.family != IMPORTED}
        warning = doubt(project, snapshot, ours)
        if score is None:
            notes = [
                f"Imported {snapshot.id}. With test values only, it joins at a set share: blend --weights {name}=0.2"
            ]
        else:
            notes = [f"Imported {snapshot.id}: {contest.metric.name} {spell(score.score)}."]
        if score and not aligned:
            which = "Its folds are not known" if aligned is None else "Its folds differ from ours"
            notes.append(f"{which}, so it may join a blend, whose score is then approximate, but not a stack.")
        if warning:
            notes.append(f"It is kept out of the blend: {warning}.")
        return snapshot.row() | {"same_folds": aligned, "doubt": warning, "notes": notes}
