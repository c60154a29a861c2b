"""The cached steps behind the analyses that need a fitted model, or a fit of their own."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from oofstack.analysis import adversarial, importance, learning
from oofstack.analysis.drift import comparable
from oofstack.analysis.evidence import Evidence
from oofstack.competition.folds import Fold
from oofstack.competition.steps import Input, Part, Step
from oofstack.finals import Final
from oofstack.models.runner import Runner
from oofstack.project import Project

LEANED_ON, REFITTED = 3, 6
"""How many members give importances, and how many are fitted again on fewer rows."""
FEWEST_ROWS = 30


def ranked_members(final: Final, higher_is_better: bool) -> list[str]:
    """By weight in the ensemble, and then by score."""

    def place(name: str) -> tuple[float, float]:
        score = final.snapshots[name].score
        error = float("inf") if score is None else -score if higher_is_better else score
        return -final.outcome.weights.get(name, 0.0), error

    return sorted(final.snapshots, key=place)


def trained_runners(project: Project, final: Final) -> dict[str, Runner]:
    """Of the members that this command has trained or found stored, the main ones first. Imports have none."""
    members, done = project.roster.members(), project.coordinator.done
    names = ranked_members(final, project.contest.metric.higher_is_better)
    runners = {name: project.roster.runner(members[name]) for name in names if name in members}
    return {name: runner for name, runner in runners.items() if runner.fitted(runner.folds[0]) in done}


def member_step(
    runner: Runner, detail: str, function: Callable[..., Mapping[str, Any]], inputs: dict[str, Input], **params: Any
) -> Step:
    params["predictor"] = runner.predictor
    return Step("analysis", runner.member.name, detail, function, inputs, params, runner.libraries)


def results(project: Project, steps: Iterable[Step], *, compute: bool) -> dict[Step, Any]:
    """What each step found. Without `compute`, only those that are stored. One that fails is left out."""
    coordinator, steps = project.coordinator, list(steps)
    coordinator.add(steps)
    if compute:
        for _ in coordinator.advance():
            pass
        for message in dict.fromkeys(coordinator.failed[step].message for step in steps if step in coordinator.failed):
            project.tell(message)
    else:
        coordinator.reuse()
        coordinator.drop(steps)
    return {step: coordinator.get(step["found"]) for step in steps if step in coordinator.done}


@dataclass(eq=False)
class Plan:
    project: Project
    evidence: Evidence
    runners: dict[str, Runner]

    @cached_property
    def fold(self) -> Fold:
        """The first repeat's last. It is a pilot, and under time folds it has the most rows."""
        return [fold for fold in self.project.contest.plan.folds if fold.repeat == 0][-1]

    @cached_property
    def shares(self) -> dict[str, Step]:
        """A network has no importances, and neither have columns that a member sees only through its parent."""
        telling = {name: one for name, one in self._on_columns.items() if one.family.name != "mlp"}
        return {
            name: member_step(runner, "importance", importance.column_shares, {"model": runner.model(self.fold)})
            for name, runner in list(telling.items())[:LEANED_ON]
        }

    @cached_property
    def weights(self) -> dict[str, Step]:
        linear = [(name, runner) for name, runner in self._on_columns.items() if runner.family.name == "linear"]
        return {
            name: member_step(
                runner, "weights", importance.linear_weights, {**self._fitted(runner), "task": runner.task}
            )
            for name, runner in linear[:1]
        }

    @cached_property
    def by_rounds(self) -> dict[str, Step]:
        def step(runner: Runner) -> Step:
            fit = self.fit(runner)
            stages = {"uncut": fit["model"], "curve": fit["curve"] if fit.params["pilot"] else None}
            inputs = {**self._fitted(runner), "truth": self.project.graph.truth, **stages}
            rounds = runner.member.options.rounds if runner.family.staged(runner.member.settings) else None
            return member_step(runner, "curve by rounds", learning.by_rounds, inputs, rounds=rounds)

        return {name: step(runner) for name, runner in self.runners.items()}

    @cached_property
    def by_rows(self) -> dict[str, list[Step]]:
        def step(fit: Step, share: float) -> Step:
            detail, params = f"fit on {share:.0%} of the rows", {**fit.params, "share": share}
            return replace(fit, kind="analysis", detail=detail, function=learning.by_rows, params=params)

        shares = [share for share in learning.SHARES if share * len(self.fold.fit) >= FEWEST_ROWS]
        main = list(self.runners.items())[:REFITTED]
        return {name: [step(self.fit(runner), share) for share in shares] for name, runner in main}

    @cached_property
    def adversarial(self) -> list[Step]:
        """One step, or none where there is too little to compare."""
        graph, settings, evidence = self.project.graph, self.project.contest.settings, self.evidence
        columns = comparable(evidence)
        if graph.test is None or not columns or min(len(evidence.train), len(graph.contest.test_ids)) < FEWEST_ROWS:
            return []
        inputs: dict[str, Input] = {"train": graph.rows(graph.train), "test": graph.rows(graph.test)}
        group = settings.group or settings.query
        params = {"columns": columns, "rows": len(evidence.train), "group": group, "seed": settings.seed}
        return [Step("analysis", "drift", "train against test", adversarial.tell_apart, inputs, params, ("lightgbm",))]

    @property
    def quick(self) -> list[Step]:
        return [*self.shares.values(), *self.weights.values()]

    @property
    def slow(self) -> list[Step]:
        return [*self.by_rounds.values(), *(one for own in self.by_rows.values() for one in own), *self.adversarial]

    def fit(self, runner: Runner) -> Step:
        """The step that trained the fold's model. A pilot's is one step back from the one that cut it to length."""
        step = runner.fitted(self.fold)
        uncut = step.inputs.get("model")
        return uncut.step if isinstance(uncut, Part) else step

    @property
    def _on_columns(self) -> dict[str, Runner]:
        return {
            name: one for name, one in self.runners.items() if not one.parent or one.member.parent_gives == "margin"
        }

    def _fitted(self, runner: Runner) -> dict[str, Input]:
        graph, fold = self.project.graph, self.fold
        return {"view": runner.view(fold, graph.train), "fold": graph.fold_ref(fold), "model": runner.model(fold)}
