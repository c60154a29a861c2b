"""The rows and folds that all arms of an ablation share: the workspace's own, with more repeats, or a sample."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from oofstack.competition.arrays import Array
from oofstack.competition.contest import Contest
from oofstack.competition.errors import UserError
from oofstack.competition.folds import Fold, FoldPlan, within
from oofstack.competition.planning import make_plan
from oofstack.competition.scoring import plain_answers
from oofstack.competition.steps import Source, Step
from oofstack.features.graph import FeatureGraph, RowSet
from oofstack.models.member import Member
from oofstack.models.runner import Runner
from oofstack.project import Project

QUICK_CELLS = 4_000_000
QUICK_ROWS = (4_000, 20_000)


@dataclass(eq=False)
class Bench:
    project: Project
    graph: FeatureGraph
    notes: list[str]

    @property
    def contest(self) -> Contest:
        return self.graph.contest

    def runner(self, member: Member) -> Runner:
        return self._moved(self.project.roster.runner(member))

    def _moved(self, runner: Runner) -> Runner:
        member = runner.member
        if member.picks and any(fold.name not in member.picks for fold in self.contest.plan.folds):
            raise UserError(f"{member.name!r} was tuned fold by fold, so it has no further folds. Use --repeats 1.")
        return replace(runner, graph=self.graph, parent=runner.parent and self._moved(runner.parent))

    def validate(self, runners: Iterable[Runner]) -> None:
        """All at once, so that no core waits for one arm's pilot."""
        self.project.coordinator.run(step for runner in runners for step in runner.validation_steps())

    def oof(self, runner: Runner) -> Array:
        return runner.oof(self.project.coordinator.get)

    def answers(self, outputs: Array) -> Array:
        """Outputs (repeat, row, output) under the metric's plain rule. A row with none stays NaN."""
        answers = plain_answers(self.contest.metric, self.contest.truth, outputs)
        return np.where(np.isfinite(outputs).all(axis=2, keepdims=True), answers, np.nan)


def make_bench(project: Project, *, quick: bool, repeats: int | None) -> Bench:
    contest, graph, notes = project.contest, project.graph, []
    if repeats is not None and repeats != contest.plan.repeats:
        contest = replace(contest, plan=repeated_plan(contest, repeats))
        graph = replace(graph, contest=contest)
        how = "are fixed, so each repeat has other seeds only" if _is_fixed(contest) else "were drawn anew for each"
        notes.append(f"Repeats: {repeats}. The folds {how}.")
    if not quick:
        return Bench(project, graph, notes)
    shape = project.roster.shape
    taken = quick_rows(contest, int(np.clip(QUICK_CELLS // shape.columns, *QUICK_ROWS)))
    if len(taken) == contest.plan.rows:
        return Bench(project, graph, [f"Quick screen, on all {len(taken):,} rows since they are few.", *notes])
    sampled = replace(
        contest,
        train=project.store.put(project.store.get(contest.train).take(taken)),
        truth=contest.truth[taken],
        plan=sampled_plan(contest.plan, taken),
        extra_rows=int(np.count_nonzero(taken >= contest.own_rows)),
    )
    label = (
        f"Quick screen, on a sample of {len(taken):,} of {contest.plan.rows:,} rows. What needs many rows, such as a "
        "rare level's encoding, looks weaker here: confirm without --quick."
    )
    return Bench(project, _SampledGraph(**parts_of(graph, sampled), whole=graph, taken=taken), [label, *notes])


def parts_of(graph: FeatureGraph, contest: Contest) -> dict[str, Any]:
    """The arguments for a graph like this one, of another contest."""
    return {one.name: getattr(graph, one.name) for one in fields(FeatureGraph) if one.init} | {"contest": contest}


def _is_fixed(contest: Contest) -> bool:
    return contest.settings.scheme in ("time", "own")


def repeated_plan(contest: Contest, repeats: int) -> FoldPlan:
    """The stored folds come first, so that their fits are reused."""
    plan = contest.plan
    further: Sequence[Fold]
    if _is_fixed(contest):
        # A fit's seed derives from its fold's name.
        further = [
            replace(fold, name=f"{fold.name}, again {repeat}", repeat=repeat)
            for repeat in range(plan.repeats, repeats)
            for fold in plan.folds
            if fold.repeat == repeat % plan.repeats
        ]
    else:
        settings = contest.settings.model_copy(update={"repeats": repeats})
        drawn = make_plan(settings, contest.truth, plan.scheme, contest.extra_rows)
        further = [fold for fold in drawn.folds if fold.repeat >= plan.repeats]
    return replace(plan, folds=(*(fold for fold in plan.folds if fold.repeat < repeats), *further))


def quick_rows(contest: Contest, count: int) -> Array:
    """About `count` positions, in rising order. Classes keep their shares, and queries stay whole."""
    truth, random = contest.truth, np.random.default_rng(contest.settings.seed)
    if count >= len(truth):
        return np.arange(len(truth))
    if truth.queries is not None:
        queries = random.permutation(np.unique(truth.queries))
        wanted = max(len(queries) * count // len(truth), 4 * contest.settings.folds)
        return np.flatnonzero(np.isin(truth.queries, queries[:wanted]))
    by_label = np.lexsort((random.permutation(len(truth)), truth.labels[:, 0]))
    return np.sort(by_label[((np.arange(count) + 0.5) * len(truth) / count).astype(np.intp)])


def sampled_plan(plan: FoldPlan, taken: Array) -> FoldPlan:
    """Every row stays on its side of every fold, so groups stay apart and time runs forward as before."""
    narrowed = (replace(fold, fit=within(taken, fold.fit), valid=within(taken, fold.valid)) for fold in plan.folds)
    folds = tuple(fold for fold in narrowed if len(fold.fit) and len(fold.valid))
    if not folds:
        raise UserError("The sample leaves no fold with rows on both sides. Leave out --quick.")
    return FoldPlan(len(taken), folds, plan.scheme[taken])


@dataclass(eq=False, kw_only=True)
class _SampledGraph(FeatureGraph):
    """A count or a lag over a sample would be another feature, so table blocks still run on the whole table."""

    whole: FeatureGraph
    taken: Array
    _cut: dict[str, Step] = field(default_factory=dict, init=False)

    def values(self, name: str, fold: Fold, rows: RowSet) -> Source:
        block = self.registry[name]
        if block.scope != "table" or block.learns or self.per_fold(name):
            return super().values(name, fold, rows)
        if rows != self.train:
            return self.whole.values(name, fold, rows)
        if name not in self._cut:
            inputs = {"values": self.whole.values(name, fold, self.whole.train), "taken": self.store.put(self.taken)}
            self._cut[name] = Step("analysis", name, "sample", _take_rows, inputs)
        return self._cut[name]["values"]


def _take_rows(values: pd.DataFrame, taken: Array) -> dict[str, pd.DataFrame]:
    return {"values": values.take(taken)}
