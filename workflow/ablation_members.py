"""Answers to compare for whole members: two against each other, or the ensemble with and without one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from oofstack.ablation_bench import Bench
from oofstack.competition.arrays import Array
from oofstack.competition.errors import UserError, listing, unknown
from oofstack.competition.predictions import Predictions
from oofstack.ensembles.options import make_options
from oofstack.finals import candidates, fit_final, kept_finals
from oofstack.snapshots import Snapshot


class Pair(NamedTuple):
    """Answers (repeat, row, column) with the thing that is judged, and without it."""

    name: str
    kind: str
    having: Array
    lacking: Array


def compared(bench: Bench, names: Sequence[str]) -> Pair:
    """A member of today's is brought up to date. Any other name is taken for a kept ensemble or a snapshot."""
    project = bench.project
    if len(names) != 2:
        raise UserError(f"--compare takes two names, as in lightgbm@2,lightgbm@1, not {listing(names)}.")
    current, kept = project.roster.members(), kept_finals(project)
    for name in names:
        project.snapshots.check_known(name, also=[*current, *kept])
    stored = {name: project.snapshots.find(name) for name in names if name not in current and name not in kept}
    _check_stored(bench, list(stored.values()))
    snapshots = stored | _unkept(bench, [name for name in names if name in current])
    answers = [
        _member_answers(bench, name, snapshots[name]) if name in snapshots else _ensemble_answers(bench, kept[name])
        for name in names
    ]
    return Pair(f"{names[0]} over {names[1]}", "comparison", *answers)


def _member_answers(bench: Bench, name: str, snapshot: Snapshot) -> Array:
    plan = bench.contest.plan
    oof = bench.project.snapshots.predictions(snapshot).resized(plan.rows).oof
    if oof is None:
        raise UserError(f"{name} has test predictions only, so it cannot be scored. Import it with --oof.")
    if snapshot.plan_key != plan.key:
        _note_other_folds(bench, name)
    return bench.answers(oof[np.arange(plan.repeats) % len(oof)])


def _ensemble_answers(bench: Bench, record: Mapping[str, Any]) -> Array:
    """Cross-fitted on today's folds, from the very snapshots that it was made of."""
    snapshots = {name: bench.project.snapshots.find(id_) for name, id_ in record["members"].items()}
    _check_stored(bench, list(snapshots.values()))
    outcome = fit_final(bench.project, record["name"], snapshots, record["options"]).outcome
    if outcome.score is None:
        raise UserError(f"{record['name']} has a member with test predictions only, so it cannot be scored.")
    if outcome.approximate:
        _note_other_folds(bench, f"A member of {record['name']}")
    return outcome.answers


def _note_other_folds(bench: Bench, name: str) -> None:
    bench.notes.append(
        f"{name} was made on other folds, or unknown ones. The rows are the same, but the interval is "
        "approximate, and more folds alone would give it an edge."
    )


def left_out(bench: Bench, names: Sequence[str]) -> Iterator[Pair]:
    """The whole procedure of [ensemble], cross-fitted as in a run, and again without each member."""
    project, options = bench.project, dict(bench.contest.settings.ensemble)
    current, asked = project.roster.members(), make_options(options)
    unnamed = {key: [name for name in getattr(asked, key) if name not in current] for key in ("include", "weights")}
    stored = candidates(project, {}, {"include": [*unnamed["include"], *unnamed["weights"]]})[0]
    stored = {name: snapshot for name, snapshot in stored.items() if name not in current}
    known = [*current, *stored]
    taking_part = [name for name in known if asked.weights.get(name, asked.method != "weights")]
    for name in names:
        if name not in known:
            raise unknown("member of the ensemble called", name, known)
        if taking_part == [name]:
            raise UserError(f"{name} is the ensemble's only member, so there is none without it. Add another first.")
    _check_stored(bench, list(stored.values()))
    joining = _unkept(bench, list(current)) | stored
    on_bench = replace(project, contest=bench.contest)
    on_bench.graph, on_bench.roster, on_bench.coordinator = bench.graph, project.roster, project.coordinator
    whole = fit_final(on_bench, "ablation", joining, options).outcome
    bench.notes.append(
        f"The ensemble of {listing(joining)} was fitted again without each member; those were held fixed."
    )
    for name in names:
        rest = {other: snapshot for other, snapshot in joining.items() if other != name}
        changes: dict[str, Any] = {
            "include": [other for other in asked.include if other != name],
            "weights": {other: share for other, share in asked.weights.items() if other != name},
        }
        yield Pair(
            name, "member", whole.answers, fit_final(on_bench, "ablation", rest, options | changes).outcome.answers
        )


def _check_stored(bench: Bench, snapshots: Sequence[Snapshot]) -> None:
    for snapshot in snapshots:
        if snapshot.rows_key != bench.contest.rows_key:
            raise UserError(f"{snapshot.id} was made for other rows or labels. Use `train --from {snapshot.id}`.")
        if bench.contest is not bench.project.contest:
            raise UserError(f"{snapshot.id} is stored predictions, and cannot be refitted. Drop --quick and --repeats.")


def _unkept(bench: Bench, names: Sequence[str]) -> dict[str, Snapshot]:
    """Today's members as snapshots that the workspace does not keep, and that have no test predictions."""
    contest, members = bench.contest, bench.project.roster.members()
    runners = {name: bench.runner(members[name]) for name in names}
    bench.validate(runners.values())
    keys = contest.rows_key, contest.plan.key
    snapshots = {}
    for name, runner in runners.items():
        oof = bench.project.store.put(Predictions(bench.oof(runner), None, contest.truth.outputs, *keys))
        snapshots[name] = Snapshot(name, runner.member.model, {}, oof, *keys, contest.metric.name, None, None, [], 0.0)
    return snapshots
