"""Ensembles of snapshots: choosing who may join, fitting one as a cached step, keeping it, and applying it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from oofstack.competition.arrays import Array
from oofstack.competition.errors import UserError, unknown
from oofstack.competition.fingerprint import fingerprint
from oofstack.competition.folds import FoldPlan
from oofstack.competition.metrics import Metric
from oofstack.competition.predictions import Predictions
from oofstack.competition.steps import Input, Step
from oofstack.competition.store import Ref
from oofstack.competition.truth import Truth
from oofstack.ensembles.ensemble import Outcome
from oofstack.ensembles.options import EnsembleOptions, make_options
from oofstack.ensembles.plausibility import implausible
from oofstack.ensembles.procedure import build_ensemble
from oofstack.ensembles.rules import Postprocess
from oofstack.features.graph import RowSet
from oofstack.models.families import Family, find_family
from oofstack.models.matrix import assemble, describe_columns
from oofstack.models.member import check_name
from oofstack.project import Project
from oofstack.saved import member_outputs
from oofstack.snapshots import IMPORTED, Snapshot, now

LATEST = "submitted"
"""The record of the ensemble behind the newest submission, which `predict` applies."""


@dataclass(frozen=True, eq=False)
class Final:
    name: str
    snapshots: dict[str, Snapshot]
    options: dict[str, Any]
    state: Ref
    outcome: Outcome

    def record(self, project: Project) -> dict[str, Any]:
        score = self.outcome.score
        return {
            "name": self.name,
            "members": {name: snapshot.id for name, snapshot in self.snapshots.items()},
            "options": self.options,
            "state": self.state,
            "relies on": _relied_on(project, self.options),
            "metric": project.contest.metric.name,
            "score": score and score.score,
            "weights": self.outcome.weights,
        }


def candidates(
    project: Project, trained: Mapping[str, Snapshot], options: Mapping[str, Any]
) -> tuple[dict[str, Snapshot], dict[str, tuple[Snapshot, str]]]:
    """Today's members, the imports and any snapshot that the options name. Also those kept out, with the reason."""
    asked = make_options(options)
    named = [*asked.include, *asked.weights]
    joining, kept_out = dict(trained), {}
    for name, snapshot in project.snapshots.latest().items():
        if snapshot.family == IMPORTED and name not in trained:
            if reason := doubt(project, snapshot, trained):
                kept_out[name] = snapshot, reason
            else:
                joining[name] = snapshot
    joining |= {name: project.snapshots.find(name) for name in named if name not in joining}
    return joining, {name: left for name, left in kept_out.items() if name not in joining}


def doubt(project: Project, imported: Snapshot, ours: Mapping[str, Snapshot]) -> str | None:
    """Why an import stays out of ensembles that do not name it."""
    contest, snapshots = project.contest, project.snapshots
    if imported.rows_key != contest.rows_key:
        return "made for other rows or labels"
    if contest.test is not None and imported.test_for(contest) is None:
        return "made for other test rows"
    if imported.recipe["trust"]:
        return None

    def stored(one: Snapshot) -> dict[str, Input]:
        snapshots.check_sound(one)
        return {"oof": one.oof, "test": one.test_for(contest)}

    inputs: dict[str, Input] = {
        "theirs": stored(imported),
        "ours": {name: stored(one) for name, one in ours.items() if one.rows_key == contest.rows_key},
        "truth": project.graph.truth,
        "plan": project.plan_ref,
    }
    step = Step("ensemble", imported.name, "plausibility", _judge_import, inputs, {"metric": contest.metric})
    project.coordinator.run_here(step)
    reason: str | None = project.coordinator.get(step["reason"])
    return reason and f"{reason.rstrip('.')}. To insist, import it with --trust"


def fit_final(project: Project, name: str, snapshots: Mapping[str, Snapshot], options: Mapping[str, Any]) -> Final:
    contest, graph, asked = project.contest, project.graph, make_options(options)
    for snapshot in snapshots.values():
        project.snapshots.check_sound(snapshot, contest)
    known = [*project.roster.members(), *project.snapshots.latest(), *snapshots]
    for left_out in asked.exclude:
        if left_out not in known:
            raise unknown("member to exclude called", left_out, known)
    asked = replace(asked, exclude=tuple(one for one in asked.exclude if one in snapshots))
    inputs: dict[str, Input] = {
        "members": {title: snapshot.oof for title, snapshot in snapshots.items()},
        "tests": {title: one.test_for(contest) for title, one in snapshots.items() if one.score is None},
        "truth": graph.truth,
        "plan": project.plan_ref,
        "rows": project.coordinator.ref(graph.rows(graph.train)) if asked.passthrough else None,
    }
    stacker = _stacker(project, asked)
    params = {"metric": contest.metric, "options": asked, "seed": contest.settings.seed, "stacker": stacker}
    params["postprocess"] = _postprocess(project)
    step = Step("ensemble", name, "fit", _fit_ensemble, inputs, params, stacker.libraries if stacker else ())
    project.coordinator.run_here(step)
    return _final(project, name, dict(snapshots), dict(options), project.coordinator.ref(step["state"]))


def kept_finals(project: Project) -> dict[str, dict[str, Any]]:
    """The records of the ensembles that `blend` and `stack` have kept, by name."""
    return {record["name"]: record for record in project.workspace.read_all("ensembles")}


def check_not_an_ensemble(project: Project, name: str) -> None:
    """`submission --from` takes either, so a member and an ensemble cannot share a name."""
    if name in kept_finals(project):
        raise UserError(f"{name!r} is the name of a kept ensemble. Choose another.")


def keep_final(project: Project, final: Final, title: str | None = None) -> None:
    check_name(final.name)
    place = title or f"ensembles/{final.name}"
    record, earlier = final.record(project), project.workspace.read(place, {})
    project.workspace.write(place, record | {"date": earlier["date"] if earlier.get("state") == final.state else now()})


def reopen_final(project: Project, record: Mapping[str, Any], without: Sequence[str] = ()) -> Final:
    """A kept ensemble, of the very snapshots that it was made of. It is fitted again only if it has to be."""
    for name in without:
        if name not in record["members"]:
            raise unknown("member of this ensemble called", name, record["members"])
    snapshots = {name: project.snapshots.find(id_) for name, id_ in record["members"].items() if name not in without}
    options = dict(record["options"])
    if without:
        options["include"] = [name for name in make_options(options).include if name not in without]
        options["weights"] = {name: share for name, share in options.get("weights", {}).items() if name not in without}
    elif project.store.holds(record["state"]) and record["relies on"] == _relied_on(project, options):
        return _final(project, record["name"], snapshots, options, record["state"])
    return fit_final(project, record["name"], snapshots, options)


def final_answers(project: Project, final: Final, rows: RowSet, count: int) -> Array:
    """The one path to answers, for the test rows and for new ones."""
    ensemble = final.outcome.ensemble
    values = member_outputs(project, {name: final.snapshots[name] for name in ensemble.members}, rows, count)
    columns = project.store.get(final.state)["columns"]
    passthrough = columns and assemble({"rows": project.coordinator.get(project.graph.rows(rows))}, columns)
    return ensemble.answers(values, passthrough or None)


def _judge_import(
    theirs: Mapping[str, Any], ours: Mapping[str, Mapping[str, Any]], truth: Truth, plan: FoldPlan, metric: Metric
) -> dict[str, str | None]:
    def whole(stored: Mapping[str, Any]) -> Predictions:
        return replace(Predictions.resized(stored["oof"], plan.rows), test=stored["test"])

    return {"reason": implausible(whole(theirs), {name: whole(one) for name, one in ours.items()}, truth, plan, metric)}


def _fit_ensemble(
    members: Mapping[str, Predictions],
    tests: Mapping[str, Array | None],
    truth: Truth,
    plan: FoldPlan,
    rows: pd.DataFrame | None,
    metric: Metric,
    options: EnsembleOptions,
    seed: int,
    stacker: Family | None,
    postprocess: Postprocess | None,
) -> dict[str, Any]:
    """`tests` are the test values of members that have no others, from which a blend learns their scale."""
    columns, passthrough = [], None
    if rows is not None:
        for name in options.passthrough:
            if name not in rows:
                raise unknown("column to pass through called", name, rows.columns)
        frames = {"rows": rows[list(options.passthrough)]}
        columns = describe_columns(frames)
        passthrough = assemble(frames, columns)
    members = {name: replace(member.resized(plan.rows), test=tests.get(name)) for name, member in members.items()}
    model = stacker.load() if stacker else None
    if model:
        model.check(options.stacker_settings)
    extras = {"seed": seed, "stacker": model, "passthrough": passthrough, "postprocess": postprocess}
    outcome = build_ensemble(members, truth, plan, metric, options, **extras)  # type: ignore[arg-type]
    return {"state": {"outcome": outcome.to_state(), "columns": columns}}


def _final(project: Project, name: str, snapshots: dict[str, Snapshot], options: dict[str, Any], state: Ref) -> Final:
    stacker = _stacker(project, make_options(options))
    outcome = Outcome.from_state(
        project.store.get(state)["outcome"],
        metric=project.contest.metric,
        stacker=stacker.load() if stacker else None,
        postprocess=_postprocess(project),
    )
    return Final(name, snapshots, options, state, outcome)


def _stacker(project: Project, options: EnsembleOptions) -> Family | None:
    return find_family(options.stacker, project.own["model"]) if options.stacker else None


def _postprocess(project: Project) -> Postprocess | None:
    return project.own["postprocess"].get("postprocess")


def _relied_on(project: Project, options: Mapping[str, Any]) -> str:
    contest = project.contest
    own = [
        _postprocess(project),
        project.own["model"].get(options.get("stacker", "")),
        project.own["metric"].get(contest.metric.name),
    ]
    return fingerprint([contest.metric.name, contest.rows_key, own])
