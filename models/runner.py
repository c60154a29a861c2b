"""Which steps make a member's out-of-fold predictions, and its predictions for other rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from joblib import cpu_count

from oofstack.competition.arrays import Array
from oofstack.competition.folds import Fold
from oofstack.competition.hashing import derive_seed
from oofstack.competition.steps import Input, Source, Step
from oofstack.competition.store import Ref
from oofstack.features.graph import FeatureGraph, RowSet
from oofstack.models import fold_steps
from oofstack.models.families import Family
from oofstack.models.member import Member

SHARED_FIT_ROWS = 50_000
PILOT_ROWS = 3000
"""Pilots are run on as many folds as it takes to watch this many rows."""


def step_threads(rows: int) -> int:
    """How many each of a member's steps takes. Memory lets few run at once on a large table, so they take more."""
    return min(1 + rows // 2_000_000, 8, cpu_count())


@dataclass(eq=False)
class Runner:
    """One member's steps, built once each and run by a coordinator. The member's blocks are all real names."""

    member: Member
    family: Family
    graph: FeatureGraph
    parent: "Runner | None" = None
    saved: Mapping[str, Ref] = field(default_factory=dict)
    """Fitted models to predict with, by fold, in place of fitting."""
    _steps: dict[tuple[object, ...], Step] = field(default_factory=dict, init=False)

    @property
    def folds(self) -> Sequence[Fold]:
        return self.graph.contest.plan.folds

    @property
    def final_folds(self) -> Sequence[Fold]:
        """The folds whose models predict new rows, with equal shares. One that is listed again counts again."""
        plan, refit = self.graph.contest.plan, self.member.options.refit
        if refit is True or plan.needs_refit:
            return [plan.refit]
        return [*plan.folds, *[plan.refit] * len(plan.folds)] if refit else plan.folds

    @cached_property
    def pilots(self) -> Sequence[Fold]:
        """The last folds of the first repeat, which under time folds have the most rows to fit on."""
        if self.member.options.rounds or not self.family.staged(self.member.settings):
            return []
        first = [fold for fold in self.folds if fold.repeat == 0]
        return first[-int(np.ceil(PILOT_ROWS / len(first[-1].valid))) :]

    @cached_property
    def rounds(self) -> Source | None:
        if not self.pilots:
            return None
        curves = {fold.name: self._fit(fold)["curve"] for fold in self.pilots}
        return Step("model", self.member.name, "rounds", fold_steps.choose_rounds, {"curves": curves})["rounds"]

    def validation_steps(self) -> list[Step]:
        """The pilots come first, since the other folds wait for them."""
        return [*map(self._fit, self.pilots), *map(self.fitted, self.folds)]

    def fitted(self, fold: Fold) -> Step:
        """Its parts are "model" and "oof"."""
        if fold not in self.pilots:
            return self._fit(fold)

        def inputs() -> dict[str, Input]:
            known: dict[str, Input] = {"view": self.view(fold, self.graph.train), "task": self.task}
            return {
                **known,
                "fold": self.graph.fold_ref(fold),
                "model": self._fit(fold)["model"],
                "rounds": self.rounds,
            }

        return self._step(f"validate {fold.name}", fold, fold_steps.settle_pilot, inputs)

    def model(self, fold: Fold) -> Source:
        return self.saved.get(fold.name) or self.fitted(fold)["model"]

    def prediction_steps(self, rows: RowSet) -> list[Step]:
        """One for each final fold. Its part is "outputs"."""

        def predict(fold: Fold) -> Step:
            def inputs() -> dict[str, Input]:
                return {"view": self.view(fold, rows), "task": self.task, "model": self.model(fold)}

            return self._step(f"{rows}, {fold.name}", rows, fold_steps.predict_rows, inputs)

        return [predict(fold) for fold in self.final_folds]

    def oof(self, get: Callable[[Source], Array]) -> Array:
        """(repeat, row, output), NaN where no fold validates."""
        contest = self.graph.contest
        values = np.full((contest.plan.repeats, contest.plan.rows, len(contest.truth.outputs)), np.nan)
        for fold in self.folds:
            values[fold.repeat, fold.valid] = get(self.fitted(fold)["oof"])
        return values

    def view(self, fold: Fold, rows: RowSet) -> dict[str, Input]:
        view: dict[str, Input] = {"frames": {name: self.graph.values(name, fold, rows) for name in self.member.blocks}}
        if self.parent is not None:
            view["parent"] = {**self.parent.view(fold, rows), "model": self.parent.model(fold)}
        return view

    @property
    def lineage(self) -> list["Runner"]:
        """Itself, its parent, and so on."""
        return [self, *(self.parent.lineage if self.parent else [])]

    @property
    def libraries(self) -> tuple[str, ...]:
        return tuple(sorted({name for runner in self.lineage for name in runner.family.libraries}))

    @property
    def steps(self) -> list[Step]:
        """Those built so far."""
        return list(self._steps.values())

    @cached_property
    def predictor(self) -> fold_steps.Predictor:
        contest = self.graph.contest
        parent = self.parent.predictor if self.parent else None
        return fold_steps.Predictor(self.family, contest.metric.loss(contest.truth), parent, self.member.parent_gives)

    @cached_property
    def task(self) -> Ref:
        """The truth of no rows, which says only what the task is."""
        return self.graph.store.put(self.graph.contest.truth[:0])

    @cached_property
    def _recipe(self) -> fold_steps.Recipe:
        member, contest = self.member, self.graph.contest
        weight = contest.settings.original_weight if contest.extra_rows else 1.0
        options = member.options.model_copy(update={"refit": False})  # the folds' own fits are the same either way
        device = contest.settings.device if self.family.takes_gpu else "cpu"
        return fold_steps.Recipe(member.settings, options, member.without, contest.extra_rows, weight, device)

    def _fit(self, fold: Fold) -> Step:
        graph, pilot = self.graph, fold in self.pilots

        def inputs() -> dict[str, Input]:
            return {
                "view": self.view(fold, graph.train),
                "truth": graph.truth,
                "fold": graph.fold_ref(fold),
                "rounds": None if pilot else self.rounds,
                "rows": graph.rows(graph.train) if self.member.options.rule else None,
            }

        # Not from the member's name, so that two arms of a comparison share their seeds and a renaming refits nothing.
        seed = derive_seed(graph.contest.settings.seed, self.member.seed, fold.name)
        return self._step(
            f"fit {fold.name}", fold, fold_steps.fit_fold, inputs, recipe=self._recipe, seed=seed, pilot=pilot
        )

    def _threads(self, fitted: object) -> int:
        """An odd number of long fits would leave a core idle beside the pilot, or at the end. So that one takes two."""
        rows, fits = self.graph.contest.plan.rows, len({*self.folds, *self.final_folds})
        odd_one = fitted is self.folds[-1] and fits % 2 and self.family.name in ("lightgbm", "xgboost")
        return max(step_threads(rows), min(2, cpu_count()) if odd_one and rows >= SHARED_FIT_ROWS else 1)

    def _step(
        self,
        detail: str,
        of: object,
        function: Callable[..., Any],
        inputs: Callable[[], dict[str, Input]],
        **params: Any,
    ) -> Step:
        if (detail, of) not in self._steps:
            threads = self._threads(of if function is fold_steps.fit_fold else None)
            params |= {"predictor": self.predictor, "threads": threads}
            gpu = function is fold_steps.fit_fold and self._recipe.device != "cpu"
            needs = self.libraries, threads, self.graph.step_memory, gpu
            self._steps[detail, of] = Step("model", self.member.name, detail, function, inputs(), params, *needs)
        return self._steps[detail, of]


class PickedRunner(Runner):
    """A tuned member. Each fold is fitted with the settings that did best on the other folds, so that no fold's
    score is flattered by the picking. The steps are the trials' own, so nothing is fitted again."""

    @cached_property
    def _trials(self) -> dict[str, Runner]:
        by_settings: dict[str, Runner] = {}
        for settings in self.member.picks.values():
            trial = self.member.with_settings(settings)
            by_settings.setdefault(repr(settings), Runner(trial, self.family, self.graph, self.parent))
        return {fold: by_settings[repr(settings)] for fold, settings in self.member.picks.items()}

    @cached_property
    def pilots(self) -> Sequence[Fold]:
        return []

    def fitted(self, fold: Fold) -> Step:
        return self._trials[fold.name].fitted(fold)

    @property
    def steps(self) -> list[Step]:
        return [*super().steps, *(step for trial in set(self._trials.values()) for step in trial.steps)]
