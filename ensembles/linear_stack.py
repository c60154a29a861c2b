"""The default stack: ridge or logistic regression, as a correction to the blend.

Its weights may be negative and need not sum to one. They also vary with *gates*: how high the blend's prediction is,
and each column that is passed through. That lets it trust different members in different regimes.
"""

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from oofstack.competition.arrays import Array
from oofstack.ensembles.pool import Sample
from oofstack.ensembles.quadratic import Objective, Quadratic, descend
from oofstack.ensembles.space import weighted_sum
from oofstack.models.protocol import Matrix

SHRINKAGE = 100.0
"""The precision of the prior belief about a correction to a weight: within 0.1 of none."""
GATE_LEVELS = 12
GATE_KNOTS = 17
ALL = slice(None)

Freedom: TypeAlias = Literal["blend", "calibration", "stack"]
"""What a fit may change: nothing, only the blend's slope and intercepts, or everything."""


@dataclass(frozen=True, eq=False)
class LinearStack:
    names: tuple[str, ...]
    weights: Array
    """(member,): the blend that it corrects."""
    centre: Array
    spread: Array
    """(output, 1), like `centre`: of the blend's margins."""
    gated: bool
    knots: list[Array | None]
    """The quantiles of each numeric column that is passed through, and None for each categorical one."""
    coefficients: Array
    """One for each feature, and then an intercept for each output."""

    def gates(self, columns: Matrix | None) -> list[Array]:
        """Each (row,), from -1 to 1, and 0 where a value is missing."""
        gates: list[Array] = []
        if columns is not None:
            for column, levels, knots in zip(columns.values.T, columns.levels, self.knots, strict=False):
                if knots is None:
                    gates += [column == level for level in range(min(levels, GATE_LEVELS))]
                else:
                    gates.append(np.nan_to_num(np.interp(column, knots, np.linspace(-1, 1, len(knots)))))
        return gates

    def design(self, margins: Array, columns: Matrix | None) -> tuple[Array, Array]:
        """Members' margins (member, output, row) to the blend's (output, row), and features (feature, output, row)."""
        blend = weighted_sum(self.weights, margins)
        level = blend - self.centre.astype(blend.dtype)
        gates = self.gates(columns)
        inputs = len(margins) + 1
        features = np.empty((inputs * (1 + self.gated + len(gates)) + len(gates), *blend.shape), blend.dtype)
        np.subtract(margins, blend, out=features[: inputs - 1])
        features[inputs - 1] = level
        height = [np.tanh(level / self.spread.astype(blend.dtype))] if self.gated else []
        for index, gate in enumerate([*height, *gates], start=1):
            np.multiply(features[:inputs], gate, out=features[index * inputs : (index + 1) * inputs])
        for index, gate in enumerate(gates, start=1):
            features[-index] = gate * self.spread
        return blend, features

    def apply(self, margins: Array, columns: Matrix | None) -> Array:
        """(member, output, row) to (output, row)."""
        pieces = []
        for start in range(0, max(margins.shape[2], 1), 4096):
            rows = slice(start, start + 4096)
            blend, features = self.design(margins[:, :, rows], None if columns is None else columns[rows])
            slopes, intercepts = np.split(self.coefficients, [len(features)])
            pieces.append(blend + weighted_sum(slopes, features) + intercepts[:, None])
        return np.concatenate(pieces, axis=1)


@dataclass(frozen=True, eq=False)
class LinearFit:
    stack: LinearStack
    sample: Sample
    quadratic: Quadratic
    fold_weights: Array
    """(part, member): the blend that each part's fold would have started from."""

    def _coefficients(self, freedom: Freedom) -> list[Array]:
        """For each part, as its fold would have fitted them."""
        size, members = len(self.stack.coefficients), len(self.stack.names)
        free = np.full(size, freedom == "stack")
        free[members] = free[-len(self.stack.centre) :] = freedom != "blend"
        priors = np.pad(self.fold_weights, ((0, 0), (0, size - members)))
        return [
            _ridge(self.stack, self.quadratic, prior, fed, free) if fed.any() and free.any() else prior
            for prior, fed in zip(priors, self.sample.feeds, strict=True)
        ]

    def gains(self) -> list[float]:
        """For each judged part, how far the stack's cross-fitted smooth loss is below the blend's, per case."""
        blend, stack = self._coefficients("blend"), self._coefficients("stack")
        return [
            (self.quadratic.at(blend[part], [part]) - self.quadratic.at(stack[part], [part]))
            / len(self.sample.folds[part].valid)
            for part in self.sample.judged
        ]

    def cross_fitted(self, freedom: Freedom = "stack") -> Array:
        """(output, case) margins."""
        sample = self.sample
        pieces = [
            replace(self.stack, coefficients=coefficients).apply(sample.margins[:, :, part], sample.columns(part))
            for part, coefficients in zip(sample.parts, self._coefficients(freedom), strict=True)
        ]
        return np.concatenate(pieces, axis=1)


def fit_linear(sample: Sample, weights: Array, fold_weights: Array, *, gated: bool = True) -> LinearFit:
    objective = Objective(sample)
    blend = weighted_sum(weights, sample.margins[:, :, objective.preview]).astype(np.float64)
    spread = blend.std(axis=1, keepdims=True)
    centre, knots = blend.mean(axis=1, keepdims=True), _knots(sample.passthrough)
    stack = LinearStack(sample.names, weights, centre, np.where(spread > 0, spread, 1.0), gated, knots, np.zeros(0))
    width = len(stack.design(sample.margins[:, :, :1], sample.columns(slice(1)))[1])
    start = np.zeros(width + len(blend))

    def expand(coefficients: Array) -> Quadratic:
        slopes, intercepts = np.split(coefficients.astype(sample.margins.dtype), [width])

        def design(cases: slice) -> tuple[Array, Array]:
            margins, features = stack.design(sample.margins[:, :, cases], sample.columns(cases))
            if coefficients.any():
                margins = margins + np.einsum("f,foc->oc", slopes, features) + intercepts[:, None]
            return margins, features

        return objective.expand(design, coefficients, sample.parts, intercepts=True)

    # Never "exact": after a large correction, the noise that sets the penalty must be measured again.
    coefficients, quadratic = descend(expand, lambda near: _ridge(stack, near, start), start, exact=False)
    return LinearFit(replace(stack, coefficients=coefficients), sample, quadratic, fold_weights - weights)


def _ridge(
    stack: LinearStack, quadratic: Quadratic, prior: Array, parts: Array | slice = ALL, free: Array | slice = ALL
) -> Array:
    """The best coefficients on some parts. Those that are not `free` stay at the prior."""
    curvature, pull = quadratic.over(parts)
    outputs = len(stack.centre)
    penalty = np.full(len(prior), SHRINKAGE * quadratic.noise)
    penalty[len(stack.names) + 1 : -outputs] *= np.sqrt(1 + len(stack.knots))  # of many gates, few matter
    penalty[-outputs:] /= stack.spread[:, 0] ** 2
    system = curvature + np.diag(penalty + 1e-6 * np.diag(curvature) + 1e-30)
    coefficients = prior.copy()
    coefficients[free] += np.linalg.solve(system[free][:, free], (pull - curvature @ prior)[free])
    return coefficients


def _knots(columns: Matrix | None) -> list[Array | None]:
    if columns is None:
        return []
    knots: list[Array | None] = []
    for column, levels in zip(columns.values.T, columns.levels, strict=True):
        known = column[~np.isnan(column)].astype(np.float64)
        knots.append(None if levels or not len(known) else np.unique(np.quantile(known, np.linspace(0, 1, GATE_KNOTS))))
    return knots
