"""Runs members' steps, and keeps each member as a snapshot as soon as it has finished."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from oofstack.competition.coordinator import StepError
from oofstack.competition.errors import UserError
from oofstack.competition.predictions import Predictions
from oofstack.competition.scoring import score_outputs
from oofstack.competition.steps import Step
from oofstack.models.member import Member
from oofstack.models.runner import Runner
from oofstack.project import Project
from oofstack.roster import OtherFoldsError
from oofstack.saved import CHUNK_ROWS, describe_fitted
from oofstack.snapshots import Snapshot


def finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def member_steps(project: Project, runner: Runner) -> list[Step]:
    """A large test set waits for the submission, which needs only the members that its ensemble uses.

    Not so under a budget, which must know that a finished member will take no more time.
    """
    test = project.graph.test
    eager = len(project.contest.test_ids) <= CHUNK_ROWS or project.contest.settings.budget
    predictions = runner.prediction_steps(test) if test and eager else []
    return [*runner.validation_steps(), *map(runner.fitted, runner.final_folds), *predictions]


@dataclass(eq=False)
class Trainer:
    project: Project
    finished: dict[str, Snapshot] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    pending: dict[str, tuple[Member, Runner, list[Step]]] = field(default_factory=dict)
    order: list[str] = field(default_factory=list)

    def add(self, members: Iterable[Member]) -> None:
        for member in members:
            try:
                runner = self.project.roster.runner(member)
            except OtherFoldsError as error:
                self._fail(member, str(error))
                continue
            self.pending[member.name] = member, runner, member_steps(self.project, runner)
            self.order.append(member.name)
            self.project.coordinator.add(self.pending[member.name][2])

    def advance(self, deadline: Callable[[], float | None] = lambda: None) -> Iterator[None]:
        """A member that crashes is reported, and the rest go on. A block that fails stops everything."""
        coordinator = self.project.coordinator
        for _ in coordinator.advance(deadline):
            for step in coordinator.failed:
                if step.kind == "block" and not any(other in coordinator.failed for other in step.upstream()):
                    coordinator.raise_if_failed(step)
            for member, runner, steps in list(self.pending.values()):
                failure = next((coordinator.failed[step] for step in steps if step in coordinator.failed), None)
                if failure is not None:
                    coordinator.drop(runner.steps)
                    self._fail(member, failure.message)
                elif all(step in coordinator.done for step in steps):
                    self.finished[member.name] = self._keep(member, runner, steps)
                else:
                    continue
                del self.pending[member.name]
            yield

    def train(self, members: Iterable[Member]) -> dict[str, Snapshot]:
        self.add(members)
        for _ in self.advance():
            pass
        return self.results()

    def results(self) -> dict[str, Snapshot]:
        """In the order of the plan, not of finishing, which differs between runs."""
        if self.failed and not self.finished:
            raise StepError(next(iter(self.failed.values())))
        return {name: self.finished[name] for name in self.order if name in self.finished}

    def _fail(self, member: Member, message: str) -> None:
        self.failed[member.name] = message
        if self.finished or len(self.pending) > 1:
            self.project.tell(f"Left out {member.name}. {message}")

    def _keep(self, member: Member, runner: Runner, steps: list[Step]) -> Snapshot:
        project, contest, coordinator = self.project, self.project.contest, self.project.coordinator
        oof = runner.oof(coordinator.get)
        score = score_outputs(contest.metric, contest.truth, contest.plan.folds, oof)
        if not math.isfinite(score.score):
            raise UserError(
                f"The metric {contest.metric.name} gives {score.score} on these folds. Check the target, or the metric."
            )
        test = [coordinator.get(step["outputs"]) for step in steps if "outputs" in coordinator.done[step].parts]
        predictions = Predictions(oof, None, contest.truth.outputs, contest.rows_key, contest.plan.key)
        own_steps = [step for step in runner.steps if step in coordinator.done]
        snapshot = Snapshot(
            name=member.name,
            family=member.model,
            recipe=member.entry(),
            oof=project.store.put(predictions),
            rows_key=contest.rows_key,
            plan_key=contest.plan.key,
            metric=contest.metric.name,
            score=score.score,
            stderr=finite(score.stderr),
            folds=[finite(value) for value in score.folds],
            seconds=round(sum(coordinator.done[step].seconds for step in own_steps), 2),
            test=project.store.put(np.stack(test)) if test else None,
            test_key=contest.test_key,
            rounds=coordinator.get(runner.rounds)["count"] if runner.rounds else member.options.rounds,
            fitted=describe_fitted(project, runner),
        )
        if not set(own_steps).isdisjoint(coordinator.computed):
            project.tell(f"Trained {member.name}: {contest.metric.name} {score.score:.5g} in {snapshot.seconds:.1f} s")
        return project.snapshots.keep(snapshot)
