"""Any model as the stacker. It learns from the members' margins and the columns that are passed through.

A model that can start from an offset starts from the blend, since trees alone would turn a smooth sum into steps.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oofstack.competition.arrays import Array
from oofstack.competition.truth import Truth
from oofstack.ensembles.pool import Sample
from oofstack.ensembles.space import Space, weighted_sum
from oofstack.models.protocol import Matrix, Model, State
from oofstack.models.training import infer, train


@dataclass(frozen=True, eq=False)
class ModelStack:
    names: tuple[str, ...]
    weights: Array
    """(member,): the blend that it starts from."""
    state: State
    model: Model
    space: Space

    def matrix(self, margins: Array, columns: Matrix | None) -> Matrix:
        """Members come as departures from the blend, which trees could hardly work out for themselves."""
        blend = weighted_sum(self.weights, margins)
        values = np.concatenate([blend, *(margins - blend)]).T
        levels = (0,) * values.shape[1]
        if columns is not None:
            values, levels = np.hstack([values, columns.values]), (*levels, *columns.levels)
        offset = self.space.outputs(blend) if self.model.takes_offset else None
        return Matrix(np.ascontiguousarray(values, dtype=np.float32), levels, offset)

    def apply(self, margins: Array, columns: Matrix | None) -> Array:
        """(member, output, row) to (output, row)."""
        space = self.space
        return space.margins(infer(self.model, self.state, self.matrix(margins, columns), space.truth, space.loss))


@dataclass(frozen=True, eq=False)
class Stacker:
    model: Model
    settings: Mapping[str, Any]
    seed: int
    rounds: int | None = None

    def piloted(self, sample: Sample, fold_weights: Array) -> "Stacker":
        """With one round count for all its fits on the sample, from a fit that watches the last part."""
        if not self.model.staged(self.settings) or not sample.judged:
            return self
        last = sample.judged[-1]
        pilot = self.fit(sample, fold_weights[last], sample.cases_of(sample.feeds[last]), sample.parts[last])
        return replace(self, rounds=int(np.nan_to_num(pilot.state["curve"], nan=np.inf).argmin()) + 1)

    def fit(
        self, sample: Sample, weights: Array, cases: Array | slice = slice(None), watch: slice | None = None
    ) -> ModelStack:
        stack = ModelStack(sample.names, weights, {}, self.model, sample.space)

        def examples(chosen: Array | slice) -> tuple[Matrix, Truth]:
            return stack.matrix(sample.margins[:, :, chosen], sample.columns(chosen)), sample.truth[chosen]

        watched, loss = None if watch is None else examples(watch), sample.space.loss
        state = train(
            self.model, self.settings, *examples(cases), loss, seed=self.seed, rounds=self.rounds, watch=watched
        )
        return replace(stack, state=state)

    def cross_fit(self, sample: Sample, fold_weights: Array) -> Array:
        """(output, case) margins. A part with nothing to fit on gets the members' mean."""
        margins = sample.margins.mean(axis=0, dtype=np.float64)
        for index in sample.judged:
            part = sample.parts[index]
            stack = self.fit(sample, fold_weights[index], sample.cases_of(sample.feeds[index]))
            margins[:, part] = stack.apply(sample.margins[:, :, part], sample.columns(part))
        return np.asarray(margins)
