"""Ensembles of snapshots: choosing who may join, fitting one as a cached step, keeping it, and applying it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from oofstack.competition.arrays import Array
from oofstack.competition.errors import UserError, listing, unknown
from oofstack.competition.fingerprint import fingerprint
from oofstack.competition.folds import FoldPlan
from oofstack.competition.metrics import Metric
from oofstack.competition.predictions import Predictions, average_folds
from oofstack.competition.steps import Input, Step
from oofstack.competition.store import Ref
from oofstack.competition.truth import Truth
from oofstack.ensembles.options import EnsembleOptions, make_options
from oofstack.ensembles.procedure import Outcome, build_ensemble
from oofstack.ensembles.rules import Postprocess
from oofstack.features.graph import RowSet
from oofstack.models.families import Family, find_family
from oofstack.models.matrix import assemble, describe_columns
from oofstack.models.member import check_name
from oofstack.project import Project
from oofstack.saved import has_stored_test, predict_members, why_unusable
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
            doubt = snapshot.doubt if snapshot.rows_key == project.contest.rows_key else "made for other rows or labels"
            if doubt:
                kept_out[name] = snapshot, doubt
            else:
                joining[name] = snapshot
    joining |= {name: project.snapshots.find(name) for name in named if name not in joining}
    return joining, {name: left for name, left in kept_out.items() if name not in joining}


def fit_final(project: Project, name: str, snapshots: Mapping[str, Snapshot], options: Mapping[str, Any]) -> Final:
    contest, graph, asked = project.contest, project.graph, make_options(options)
    for snapshot in snapshots.values():
        project.snapshots.check_sound(snapshot)
        if snapshot.rows_key != contest.rows_key:
            raise UserError(f"{snapshot.id} was made for other rows or labels. Use `train --from {snapshot.id}`.")
    known = [*project.roster.members(), *project.snapshots.latest(), *snapshots]
    for left_out in asked.exclude:
        if left_out not in known:
            raise unknown("member to exclude called", left_out, known)
    asked = replace(asked, exclude=tuple(one for one in asked.exclude if one in snapshots))
    inputs: dict[str, Input] = {
        "members": {title: snapshot.oof for title, snapshot in snapshots.items()},
        "truth": graph.truth,
        "plan": project.store.put(contest.plan),
        "rows": project.coordinator.ref(graph.rows(graph.train)) if asked.passthrough else None,
    }
    stacker = _stacker(project, asked)
    params = {"metric": contest.metric, "options": asked, "seed": contest.settings.seed, "stacker": stacker}
    params["postprocess"] = _postprocess(project)
    step = Step("ensemble", name, "fit", _fit_ensemble, inputs, params, stacker.libraries if stacker else ())
    project.coordinator.run_here(step)
    return _final(project, name, dict(snapshots), dict(options), project.coordinator.ref(step["state"]))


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
    contest, ensemble = project.contest, final.outcome.ensemble
    needed = {name: final.snapshots[name] for name in ensemble.members}
    stored = {
        name: one.test for name, one in needed.items() if rows.ref == contest.test and has_stored_test(project, one)
    }
    fresh = {name: snapshot for name, snapshot in needed.items() if name not in stored}
    if reasons := {name: why for name, snapshot in fresh.items() if (why := why_unusable(project, snapshot))}:
        rest = len(reasons) < len(final.snapshots)
        offer = f", or leave it out with `oofstack predict --without {','.join(reasons)}`" if rest else ""
        raise UserError(
            f"{listing(f'{name} cannot predict these rows: {why}' for name, why in reasons.items())}. "
            f"Bring the members up to date with `oofstack run`{offer}."
        )
    per_fold = {name: project.store.get(ref) for name, ref in stored.items() if ref}
    per_fold |= dict(zip(fresh, predict_members(project, list(fresh.values()), rows, count), strict=True))
    values = {name: average_folds(contest.metric.loss(contest.truth), per_fold[name]) for name in needed}
    columns = project.store.get(final.state)["columns"]
    passthrough = columns and assemble({"rows": project.coordinator.get(project.graph.rows(rows))}, columns)
    return ensemble.answers(values, passthrough or None)


def _fit_ensemble(
    members: Mapping[str, Predictions],
    truth: Truth,
    plan: FoldPlan,
    rows: pd.DataFrame | None,
    metric: Metric,
    options: EnsembleOptions,
    seed: int,
    stacker: Family | None,
    postprocess: Postprocess | None,
) -> dict[str, Any]:
    columns, passthrough = [], None
    if rows is not None:
        for name in options.passthrough:
            if name not in rows:
                raise unknown("column to pass through called", name, rows.columns)
        frames = {"rows": rows[list(options.passthrough)]}
        columns = describe_columns(frames)
        passthrough = assemble(frames, columns)
    members = {name: member.resized(plan.rows) for name, member in members.items()}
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
