"""A snapshot's fitted blocks and models, and the one path by which they predict rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from oofstack.competition.arrays import Array
from oofstack.competition.errors import UserError
from oofstack.competition.fingerprint import fingerprint
from oofstack.competition.predictions import average_folds
from oofstack.competition.steps import leaves
from oofstack.competition.store import Ref
from oofstack.features.graph import FeatureGraph, RowSet
from oofstack.models.families import find_family
from oofstack.models.member import Member
from oofstack.models.options import TrainingOptions
from oofstack.models.runner import Runner
from oofstack.project import Project
from oofstack.snapshots import IMPORTED, Snapshot

CHUNK_ROWS = 250_000


def describe_fitted(project: Project, runner: Runner) -> dict[str, Any]:
    """Where a trained member's models and its blocks' states are stored, and what they rely on."""
    refs, folds = project.coordinator.refs, runner.final_folds
    blocks = [name for one in runner.lineage for name in one.member.blocks]
    return {
        "relies on": _relied_on(project, runner),
        "refit": folds[0] is project.contest.plan.refit or runner.member.options.refit,
        "states": refs({title: state for fold in folds for title, state in project.graph.states(blocks, fold).items()}),
        "lineage": [
            {
                "member": one.member.model_dump(include={"name", "model", "blocks", "parent_gives"}),
                "models": refs({fold.name: one.model(fold) for fold in folds}),
            }
            for one in runner.lineage
        ],
    }


def fitted_refs(snapshot: Snapshot) -> list[Ref]:
    trees = [snapshot.fitted.get("states"), *(one["models"] for one in snapshot.fitted.get("lineage", []))]
    return [Ref(str(ref)) for tree in trees for ref in leaves(tree)]


def member_outputs(project: Project, snapshots: Mapping[str, Snapshot], rows: RowSet, count: int) -> dict[str, Array]:
    """(row, output) for each snapshot: what it has stored, if these are its test rows, or else what it predicts."""
    contest, store = project.contest, project.store
    stored = {name: one.test_for(contest) for name, one in snapshots.items() if rows == project.graph.test}
    per_fold = {name: store.get(ref) for name, ref in stored.items() if ref and store.holds(ref)}
    fresh = {name: snapshot for name, snapshot in snapshots.items() if name not in per_fold}
    if reasons := {name: why for name, snapshot in fresh.items() if (why := why_unusable(project, snapshot))}:
        remedies = ["run `oofstack run` to bring it up to date"] * any(
            fresh[name].family != IMPORTED for name in reasons
        )
        remedies.append(f"predict with the blend of the others: --without {','.join(reasons)}")
        faults = "; ".join(f"{name!r} cannot predict these rows, since {why}" for name, why in reasons.items())
        raise UserError(f"The member {faults}. You can {', or '.join(remedies)}")
    per_fold |= dict(zip(fresh, predict_members(project, list(fresh.values()), rows, count), strict=True))
    return {name: average_folds(contest.metric.loss(contest.truth), per_fold[name]) for name in snapshots}


def why_unusable(project: Project, snapshot: Snapshot) -> str | None:
    """Why a snapshot cannot predict rows other than the test rows that it has stored."""
    if snapshot.family == IMPORTED:
        return "it was imported, and so has no model"
    if not all(map(project.store.holds, fitted_refs(snapshot))):
        project.workspace.forget_receipt()
        return "its models have been cleaned away or damaged"
    try:
        today = _relied_on(project, saved_runner(project, snapshot))
    except UserError as error:
        return str(error).rstrip(".")
    changed = [name for name, was in snapshot.fitted["relies on"].items() if today.get(name) != was]
    changed += [name for name in today if name not in snapshot.fitted["relies on"]]
    return f"{changed[0]} has changed since it was trained" if changed else None


def predict_members(project: Project, snapshots: Sequence[Snapshot], rows: RowSet, count: int) -> list[Array]:
    """(fold, row, output) for each snapshot. Blocks that need the whole table run once, and the rest runs in chunks."""
    chunks = [rows]
    if snapshots and count > CHUNK_ROWS:
        frame = project.store.get(rows.ref)
        spans = [(start, min(start + CHUNK_ROWS, count)) for start in range(0, count, CHUNK_ROWS)]
        chunks = [RowSet(rows.name, project.store.put(frame.iloc[slice(*span)]), rows, span) for span in spans]
    runners = [saved_runner(project, snapshot) for snapshot in snapshots]
    steps = [[runner.prediction_steps(chunk) for runner in runners] for chunk in chunks]
    project.coordinator.run(step for chunk in steps for member in chunk for step in member)
    return [
        np.hstack([np.stack([project.coordinator.get(step["outputs"]) for step in chunk[index]]) for chunk in steps])
        for index in range(len(runners))
    ]


def saved_runner(project: Project, snapshot: Snapshot) -> Runner:
    graph: FeatureGraph = replace(project.graph, saved=snapshot.fitted["states"])
    options = TrainingOptions(refit=snapshot.fitted["refit"])
    runner = None
    for one in reversed(snapshot.fitted["lineage"]):
        member = Member(**one["member"], options=options)
        runner = Runner(member, find_family(member.model, project.own["model"]), graph, runner, one["models"])
    assert runner is not None
    return runner


def _relied_on(project: Project, runner: Runner) -> dict[str, str]:
    contest = project.contest
    identities = project.graph.identities([name for one in runner.lineage for name in one.member.blocks])
    own = [one.family for one in runner.lineage if one.family.name in project.own["model"]]
    return {
        "the training data": f"{contest.train} {contest.rows_key}",
        "the fold plan": contest.plan.key,
        "the metric's loss": runner.predictor.loss,
        **{f"the block {name!r}": identity for name, identity in identities.items()},
        **{f"the model {family.name!r}": fingerprint(family) for family in own},
    }
