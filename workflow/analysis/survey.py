"""Every analysis of a fitted ensemble, as one JSON value."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from oofstack.analysis.bad_cases import bad_cases
from oofstack.analysis.classification import class_curves, confusion
from oofstack.analysis.drift import drift
from oofstack.analysis.duplicates import duplicates
from oofstack.analysis.evidence import Evidence
from oofstack.analysis.gaps import gaps
from oofstack.analysis.importance import importance
from oofstack.analysis.leaks import leaks
from oofstack.analysis.learning import learning_curves
from oofstack.analysis.losses import LOSS_NAMES, weighted_losses
from oofstack.analysis.plan import Plan, ranked_members, results, trained_runners
from oofstack.analysis.residuals import residuals
from oofstack.analysis.segments import segments
from oofstack.competition.losses import from_space, to_space
from oofstack.competition.steps import Step
from oofstack.features.builtin.found import feature_name
from oofstack.finals import Final
from oofstack.project import Project
from oofstack.stages.features import found_features
from oofstack.summary import jsonable

Analyses = tuple[Callable[[Evidence], Any], ...]
OF_THE_DATA: Analyses = (leaks, drift, duplicates, gaps)
OF_THE_ERRORS: Analyses = (segments, bad_cases, class_curves, confusion, residuals)
COMPARED = 20
"""How many members' errors are set side by side."""


def survey(project: Project, final: Final, *, train: bool) -> dict[str, Any]:
    """Without `train`, the analyses that fit models are there only if they are stored.

    One that does not apply is left out. One that fails is named under "failed", so that it cannot cost a run.
    """
    contest, evidence = project.contest, gather(project, final)
    plan = Plan(project, evidence, trained_runners(project, final))
    found = results(project, plan.quick, compute=train or not contest.settings.budget)
    found |= results(project, plan.slow, compute=train)
    scored = final.outcome.score is not None and len(evidence.scored) > 0
    shares = {name: found[step] for name, step in plan.shares.items() if step in found}
    analyses: dict[str, Callable[[], Any]] = {
        **{one.__name__: partial(one, evidence) for one in (*OF_THE_DATA, *(OF_THE_ERRORS if scored else ()))},
        "diversity": lambda: _diversity(project, final),
        "importance": lambda: importance(shares, final.outcome.weights) if any(shares.values()) else None,
        "linear_weights": lambda: next((found[step] for step in plan.weights.values() if step in found), None),
        "search": lambda: _search(project, plan),
        "learning": lambda: _learning(plan, final, found),
        "adversarial": lambda: next((found[step] for step in plan.adversarial if step in found), None),
        "ablations": lambda: sorted(project.workspace.read_all("ablations"), key=lambda one: one["date"], reverse=True),
    }
    data: dict[str, Any] = {"loss": LOSS_NAMES[evidence.loss], "complete": set(plan.slow) <= set(found), "failed": {}}
    for name, analysis in analyses.items():
        try:
            if (result := analysis()) is not None:
                data[name] = result
        except Exception as error:
            data["failed"][name] = f"{type(error).__name__}: {error}"
            project.tell(f"The report leaves out the analysis {name!r}. {data['failed'][name]}")
    return dict(jsonable(data))


def gather(project: Project, final: Final) -> Evidence:
    contest, graph, get = project.contest, project.graph, project.coordinator.get
    own = contest.own_rows
    test = None if graph.test is None else get(graph.rows(graph.test))
    outputs, answers = final.outcome.outputs[0, :own], final.outcome.answers[0, :own]
    return Evidence(contest, get(graph.rows(graph.train)).iloc[:own], test, outputs, answers)


def _diversity(project: Project, final: Final) -> dict[str, Any] | None:
    from oofstack.stages.ensembles import diagnosis  # the stages import the report

    names = ranked_members(final, project.contest.metric.higher_is_better)
    main = {name: final.snapshots[name] for name in names[:COMPARED] if final.snapshots[name].score is not None}
    return diagnosis(project, replace(final, snapshots=main)) if main else None


def _search(project: Project, plan: Plan) -> list[dict[str, Any]]:
    search = project.graph.registry.ours("search")
    if not any(search in runner.member.blocks for runner in plan.runners.values()):
        return []
    return [{"name": feature_name(feature), "folds": folds} for feature, folds in found_features(project).items()]


def _learning(plan: Plan, final: Final, found: Mapping[Step, Any]) -> list[dict[str, Any]]:
    names = [name for name, step in plan.by_rounds.items() if step in found]
    if not names:
        return []
    project, loss = plan.project, plan.evidence.loss
    rows = np.flatnonzero(project.contest.plan.mask[0])
    truth = project.contest.truth[rows]
    losses = {
        name: weighted_losses(loss, truth, oof[0, rows])
        for name in plan.runners
        if (oof := project.snapshots.predictions(final.snapshots[name]).oof) is not None
    }
    mean = from_space(loss, truth.mean(to_space(loss, truth.dense)))
    beside = {
        "best": min(losses.values(), key=lambda own: float(own.mean())),
        "constant": weighted_losses(loss, truth, np.tile(mean, (len(truth), 1))),
    }

    def member(name: str) -> dict[str, Any]:
        smaller = [found[step] for step in plan.by_rows.get(name, []) if step in found]
        piloted = plan.fit(plan.runners[name]).params["pilot"]
        curves = learning_curves(found[plan.by_rounds[name]], smaller, piloted=piloted, losses=losses[name], **beside)
        return {"member": name, "rounds": final.snapshots[name].rounds, **curves}

    return [member(name) for name in names]
