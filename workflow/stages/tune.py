"""`tune`: try settings for a model, and add the best and the most different as members."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from oofstack.competition.errors import UserError
from oofstack.competition.scoring import score_outputs
from oofstack.models import tuning
from oofstack.models.families import find_family
from oofstack.models.runner import Runner
from oofstack.project import open_project
from oofstack.request import Request
from oofstack.stages.train import add_members, base_member


def tune(
    request: Request,
    model: str,
    *,
    trials: int = 30,
    name: str | None = None,
    blocks: Sequence[str] | None = None,
    space: Any = None,
    grid: Mapping[str, Any] | None = None,
    keep: int = 2,
    settings: Mapping[str, Any] = {},
    budget: float | None = None,
) -> dict[str, Any]:
    """`space` is a function of an Optuna trial, "blocks.NAME" for one, or ranges. No trial starts after `budget` s."""
    with open_project(request) as project:
        roster, contest = project.roster, project.contest
        if len(contest.plan.folds) == contest.plan.repeats:
            raise UserError("Tuning picks on some folds and scores on others, so it needs folds, not one hold-out.")
        base = base_member(project, model).with_settings({} if blocks is None else {"blocks": list(blocks)})
        fixed = roster.member(base.name, {**settings, "model": base.model}).entry() if settings else {}
        base = base.with_settings(fixed)
        space = roster.resolved(space) or find_family(base.model, roster.families).load().space
        if grid:
            space, trials = tuning.grid_space(grid)
        elif not callable(space):
            if not isinstance(space, Mapping):
                raise UserError(f"--space takes NAME=LOW:HIGH, or blocks.NAME for a function, and not {space!r}.")
            space = tuning.ranges_space(space)

        def runner_for(changes: dict[str, Any]) -> Runner:
            trial = base.with_settings(changes).model_copy(update={"name": f"{base.name}-trial"})
            roster.check_member(trial)
            return roster.runner(trial)

        def unfixed(trial: Any) -> dict[str, Any]:
            return {key: value for key, value in space(trial).items() if key not in settings}

        deadline = request.started + budget if budget else math.inf
        study = tuning.run_study(contest, project.coordinator, runner_for, unfixed, trials, deadline)
        stem, entry = name or f"{base.name}-tuned", base.entry() | {"picked_on": contest.plan.key}
        members = [
            roster.member(f"{stem}-{number}" if number > 1 else stem, entry | {"picks": picks})
            for number, picks in enumerate(tuning.cross_fitted_picks(contest, study, keep), 1)
        ]
        scores = {
            one: score_outputs(contest.metric, contest.truth, contest.plan.folds, one.oof).score
            for one in study
            if one.oof is not None
        }
        ranked = sorted(study, key=lambda one: contest.metric.error(scores[one]) if one in scores else math.inf)
        rows = [
            {"trial": one.number, "score": scores.get(one), "folds": len(one.errors), "settings": one.settings}
            for one in ranked
        ]
        return add_members(project, members) | {"trials": rows}
