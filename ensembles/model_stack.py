"""Any model as the stacker. It learns from the members' margins and the columns that are passed through.

A model that can start from an offset starts from the blend, since trees alone would turn a smooth sum into steps.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oofstack.competition.arrays import Array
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
        values = margins.reshape(margins.shape[0] * margins.shape[1], -1).T
        levels = (0,) * values.shape[1]
        if columns is not None:
            values, levels = np.hstack([values, columns.values]), (*levels, *columns.levels)
        offset = self.space.outputs(weighted_sum(self.weights, margins)) if self.model.takes_offset else None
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

    def fit(self, sample: Sample, weights: Array, cases: Array | slice = slice(None)) -> ModelStack:
        stack = ModelStack(sample.names, weights, {}, self.model, sample.space)
        matrix = stack.matrix(sample.margins[:, :, cases], sample.columns(cases))
        state = train(self.model, self.settings, matrix, sample.truth[cases], sample.space.loss, seed=self.seed)
        return replace(stack, state=state)

    def cross_fit(self, sample: Sample, fold_weights: Array) -> Array:
        """(output, case) margins. A part with nothing to fit on gets the members' mean."""
        margins = sample.margins.mean(axis=0, dtype=np.float64)
        for index in sample.judged:
            part = sample.parts[index]
            stack = self.fit(sample, fold_weights[index], sample.cases_of(sample.feeds[index]))
            margins[:, part] = stack.apply(sample.margins[:, :, part], sample.columns(part))
        return np.asarray(margins)
