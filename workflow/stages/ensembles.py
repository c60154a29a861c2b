"""`diagnose`, `blend` and `stack`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oofstack.competition.arrays import Array
from oofstack.competition.errors import UserError, unknown
from oofstack.ensembles import diversity
from oofstack.finals import Final, candidates, fit_final, keep_final
from oofstack.models.member import check_name
from oofstack.project import Project, open_project
from oofstack.request import Request
from oofstack.stages.run import default_final
from oofstack.stages.train import train_all, train_named
from oofstack.summary import jsonable, summarise


def diagnose(request: Request, order: str = "target") -> dict[str, Any]:
    """`order` is "target", "prediction", "time" or a column."""
    with open_project(request) as project:
        ordering = _ordering(project, order)
        final, summary = default_final(project)
        shown = {key: summary[key] for key in ("metric", "members", "notes", "warnings", "computed")}
        return diagnosis(project, final, ordering) | shown | {"order": order}


def diagnosis(project: Project, final: Final, order: str | Array = "target") -> dict[str, Any]:
    contest = project.contest
    members = {name: project.snapshots.predictions(one, contest) for name, one in final.snapshots.items()}
    scored = {name: member for name, member in members.items() if member.oof is not None}
    return dict(
        jsonable(diversity.diagnose(scored, contest.truth, contest.plan, contest.metric, order=order).to_json())
    )


def combine(request: Request, name: str, members: Sequence[str] | None, options: Mapping[str, Any]) -> dict[str, Any]:
    """Fit an ensemble and keep it under `name`, for `submission --from`. `options` go on top of [ensemble]."""
    check_name(name)
    with open_project(request) as project:
        if name in project.roster.members() or name in project.snapshots.latest():
            raise UserError(f"{name!r} is the name of a member. Choose another with --name.")
        settled = dict(project.contest.settings.ensemble)
        if "stacker" in options and options["stacker"] != settled.get("stacker"):
            settled = {key: value for key, value in settled.items() if key not in ("stacker", "stacker_settings")}
        given = {key: value for key, value in options.items() if value is not None}
        if members is None:
            options = settled | given
            joining, kept_out = candidates(project, train_all(project).results(), options)
        else:
            options = {
                key: value for key, value in settled.items() if key not in ("include", "exclude", "weights")
            } | given
            joining, kept_out = train_named(project, list(dict.fromkeys([*members, *options.get("weights", ())]))), {}
        final = fit_final(project, name, joining, options)
        keep_final(project, final)
        return summarise(project, final, kept_out) | {"name": name}


def stack(
    request: Request, name: str, members: Sequence[str] | None, method: str | None, options: Mapping[str, Any]
) -> dict[str, Any]:
    stacker = {} if method in (None, "stack") else {"stacker": None if method in ("ridge", "logistic") else method}
    return combine(request, name, members, {**options, "method": "stack", **stacker})


def _ordering(project: Project, order: str) -> str | Array:
    contest = project.contest
    column = contest.settings.time if order == "time" and contest.settings.time else order
    if order in ("target", "prediction"):
        return order
    if column not in contest.kinds:
        raise unknown("ordering or column", order, ["target", "prediction", *contest.kinds])
    return np.asarray(project.coordinator.get(project.graph.rows(project.graph.train))[column])
