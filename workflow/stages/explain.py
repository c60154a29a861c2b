"""`explain`: one row's prediction, by member and by feature, and how well the training rows support it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from oofstack.analysis.cells import spell_outputs, spell_truth
from oofstack.analysis.contributions import explain_row, feature_table
from oofstack.analysis.levels import RARE, level_support
from oofstack.analysis.plan import member_step, ranked_members, results, trained_runners
from oofstack.competition.arrays import Array
from oofstack.competition.contest import Contest
from oofstack.competition.errors import UserError, listing
from oofstack.competition.folds import Fold
from oofstack.competition.predictions import average_folds
from oofstack.competition.steps import Input, Step
from oofstack.display import spell
from oofstack.features.graph import RowSet
from oofstack.finals import LATEST, Final, final_answers, reopen_final
from oofstack.models.runner import Runner
from oofstack.project import Project, open_project
from oofstack.request import Request
from oofstack.saved import member_outputs, saved_runner, why_unusable
from oofstack.stages.run import default_final
from oofstack.summary import jsonable

MOST_EXPLAINED = 4
Accounts = dict[str, list[dict[str, Any]]]
"""For each member, what `explain_row` found in each fold."""


class Row(NamedTuple):
    outputs: dict[str, Array]
    accounts: Accounts
    notes: list[str]
    likeliest: int = 0
    """The ensemble's first choice, where there are several classes."""


def explain(request: Request, row_id: str) -> dict[str, Any]:
    """`row_id` may begin with "test:" or "train:", for an id that both files have."""
    with open_project(request) as project:
        contest, graph = project.contest, project.graph
        side, row, notes = _locate(contest, row_id)
        submitted = project.workspace.read(LATEST) if side == "test" else None
        final = reopen_final(project, submitted) if submitted else default_final(project)[0]
        outputs, accounts, said, likeliest = (_test_row if side == "test" else _training_row)(project, final, row)
        weights = final.outcome.weights
        members = [
            {"member": name, "weight": weights.get(name, 0.0), **_prediction(contest, own)}
            for name, own in outputs.items()
        ]
        features, about = _features(contest, [name for name in outputs if weights.get(name)], accounts, likeliest)
        train: pd.DataFrame = project.coordinator.get(graph.rows(graph.train))
        rows = project.coordinator.get(graph.rows(graph.test)) if graph.test and side == "test" else train
        levels = level_support(train.iloc[: contest.own_rows], rows.iloc[[row]], contest.kinds)
        if rare := [f"{level['column']} = {level['level']}" for level in levels if level["rare"]]:
            about.append(f"Fewer than {RARE} training rows support {listing(rare, 5)}.")
        found = {"members": members, "features": features, "levels": levels, "notes": [*said, *about, *notes]}
        return dict(jsonable({"id": row_id, "rows": side, **found}))


def _locate(contest: Contest, row_id: str) -> tuple[str, int, list[str]]:
    ids = {"train": contest.train_ids[: contest.own_rows], "test": contest.test_ids}
    places = [(side, int(row)) for side, own in ids.items() for row in np.flatnonzero(own == row_id)]
    side, _, bare = row_id.partition(":")
    if not places and side in ids:
        places = [(side, int(row)) for row in np.flatnonzero(ids[side] == bare)]
    if not places:
        example = ids["train"][0]
        raise UserError(f"No training or test row has the id {row_id!r}. Spell it as the data does, as in {example!r}.")
    sides = [side for side, _ in places]
    notes = [f"A test row has this id too. For that one, ask for test:{row_id}"] * (len(set(sides)) > 1)
    notes += [f"{sides.count(sides[0])} rows have this id, and this is the first."] * (sides.count(sides[0]) > 1)
    return *places[0], notes


def _training_row(project: Project, final: Final, row: int) -> Row:
    contest, outcome = project.contest, final.outcome
    folds = [fold for fold in contest.plan.folds if row in fold.valid]
    truth = f"This is a training row, whose truth is {spell(spell_truth(contest.truth, row))}."
    if not folds:
        return Row({}, {}, [f"{truth} No fold validates it, so there is no prediction to explain."])
    outputs = {}
    for name in ranked_members(final, contest.metric.higher_is_better):
        oof = project.snapshots.predictions(final.snapshots[name]).oof
        if oof is not None and len(known := oof[~np.isnan(oof[:, row, 0]), row]):
            outputs[name] = _average(contest, known)
    runners = trained_runners(project, final)
    steps = {name: [_step(one, fold, project.graph.train, row) for fold in folds] for name, one in runners.items()}
    notes = [truth, f"It is predicted by models that did not see it, those of {listing(fold.name for fold in folds)}."]
    known = outcome.outputs[~np.isnan(outcome.outputs[:, row, 0]), row]
    if not len(known):
        return Row(outputs, _accounts(project, steps), notes)
    ensemble = _average(contest, known)
    notes.append(f"The ensemble predicts {spell(spell_outputs(contest.truth, ensemble))}.")
    return Row(outputs, _accounts(project, steps), notes, int(ensemble.argmax()))


def _test_row(project: Project, final: Final, row: int) -> Row:
    contest, store, test = project.contest, project.store, project.graph.test
    assert test is not None
    alone = RowSet(test.name, store.put(store.get(test.ref).iloc[row : row + 1]), test, (row, row + 1))
    snapshots = {name: final.snapshots[name] for name in ranked_members(final, contest.metric.higher_is_better)}
    answer = final_answers(project, final, test, len(contest.test_ids))[row]
    runners = {name: saved_runner(project, one) for name, one in snapshots.items() if not why_unusable(project, one)}
    steps = {name: [_step(one, fold, alone, 0) for fold in one.final_folds] for name, one in runners.items()}
    used = final.outcome.ensemble.members
    known = {name: one for name, one in snapshots.items() if name in used or one.test_for(project.contest)}
    outputs = {name: own[row] for name, own in member_outputs(project, known, test, len(contest.test_ids)).items()}
    labelled = contest.metric.takes in ("label", "top")
    spelt = [contest.truth.classes[int(value)] if labelled else f"{value:.6g}" for value in answer]
    notes = [f"This is a test row. The submission answers {listing(spelt)}."]
    return Row(outputs, _accounts(project, steps), notes, int(answer[0] if labelled else answer.argmax()))


def _step(runner: Runner, fold: Fold, rows: RowSet, row: int) -> Step:
    inputs: dict[str, Input] = {"view": runner.view(fold, rows), "task": runner.task, "model": runner.model(fold)}
    return member_step(runner, f"explain a row, {fold.name}", explain_row, inputs, row=row)


def _accounts(project: Project, steps: Mapping[str, list[Step]]) -> Accounts:
    main = dict(list(steps.items())[: 2 * MOST_EXPLAINED])  # some will not be able to tell
    found = results(project, (step for own in main.values() for step in own), compute=True)
    return {name: [found[step] for step in own] for name, own in main.items() if set(own) <= set(found)}


def _average(contest: Contest, outputs: Array) -> Array:
    """(fold, output) to (output,)."""
    return average_folds(contest.metric.loss(contest.truth), outputs)


def _prediction(contest: Contest, outputs: Array) -> dict[str, Any]:
    truth = contest.truth
    if truth.task == "multiclass":
        return {"prediction": truth.classes[outputs.argmax()], "probability": float(outputs.max())}
    if len(outputs) == 1:
        return {"prediction": float(outputs[0])}
    return {f"prediction of {name}": float(value) for name, value in zip(truth.outputs, outputs, strict=True)}


def _features(
    contest: Contest, used: list[str], accounts: Accounts, likeliest: int
) -> tuple[list[dict[str, Any]], list[str]]:
    truth = contest.truth
    telling = [name for name, own in accounts.items() if own[0]["parts"] is not None]
    silent = [name for name in used if name not in telling[:MOST_EXPLAINED]]
    notes = [
        f"The table has up to {MOST_EXPLAINED} members that can tell by feature, and not {listing(silent, 5)}."
    ] * bool(silent)
    if not telling:
        return [], notes
    output, scale = 0, f"the prediction of {truth.targets[0]}, on the scale that the member is fitted on"
    if truth.task == "multiclass":
        output = likeliest
        scale = f"the logit of the class {truth.classes[output]!r}"
    elif truth.task == "binary":
        scale = f"the log-odds of {truth.targets[0]} = {truth.classes[1]}"
    table = feature_table({name: accounts[name] for name in telling[:MOST_EXPLAINED]}, output)
    return table, [f"Features show what they add to {scale}. Over several folds, that is their mean.", *notes]
