"""Who joins the blend. Likeness to a better member only nominates; the cross-fitted gain decides."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from oofstack.competition.arrays import Array
from oofstack.ensembles.diversity import correlations
from oofstack.ensembles.pool import Sample
from oofstack.ensembles.quadratic import Objective, Quadratic
from oofstack.ensembles.weights import SHRINKAGE, best_weights

# Squared distances between two members, as a share of the smaller of the predictions' variance and the errors'.
IDENTICAL = 1e-6
NEAR_COPY = 4e-3
COPY_MUST_GAIN = 1e-4
"""As a share of the loss."""
TWIN_MUST_GAIN = 4.0
"""In units of noise. Luck gains that much when it puts a weight about three standard errors from zero."""


@dataclass(frozen=True, eq=False)
class Screening:
    sample: Sample
    quadratic: Quadratic
    weights: Array
    allowed: Array
    """(member,): those that were not turned away. Some of them may still have earned no weight."""
    copies: dict[str, str] = field(default_factory=dict)
    twins: dict[str, str] = field(default_factory=dict)
    """The original of each dropped copy, and of each dropped member that is another plus noise."""

    @property
    def alone(self) -> Array:
        """(member,): each one's loss by itself, as the approximation has it."""
        curvature, pull = self.quadratic.over()
        return np.asarray(np.diag(curvature) / 2 - pull)

    def fold_weights(self, allowed: Array) -> Array:
        """(part, member): for each part, the weights from the parts that its fold fits on."""
        return np.stack(
            [
                best_weights(self.quadratic, SHRINKAGE, self.weights, fed, allowed)
                if fed.any()
                else allowed / allowed.sum()
                for fed in self.sample.feeds
            ]
        )

    def loss(self, allowed: Array) -> float:
        """The cross-fitted loss of a blend of these members, as a share of the fitted blend's."""
        weights = self.fold_weights(allowed)
        total = sum(self.quadratic.at(weights[part], [part]) for part in self.sample.judged)
        return float(total / (self.quadratic.value[self.sample.judged].sum() or 1.0))


def screen(objective: Objective, quadratic: Quadratic, weights: Array, forced: Collection[str]) -> Screening:
    """Go through the members from the worst up, and turn away each nominee that does not gain what it must."""
    names = objective.sample.names
    state = Screening(objective.sample, quadratic, weights.copy(), np.ones(len(weights), dtype=bool))
    curvature, alone = quadratic.over()[0], state.alone
    distances = np.maximum(np.diag(curvature)[:, None] + np.diag(curvature) - 2 * curvature, 1e-30)
    scale = _scale(objective, quadratic, weights)
    loss_of = cache(lambda allowed: state.loss(np.array(allowed)))

    def must_gain(member: int, nearest: int, betters: Array) -> float | None:
        """The share of the loss that a nominee must save. None for a member that is not nominated."""
        apart, weighed = distances[member, betters], state.weights[member] > 0
        if apart.min() <= NEAR_COPY * scale:
            return COPY_MUST_GAIN if weighed and apart.min() > IDENTICAL * scale else np.inf
        # Its best share in a pair with each better member, give or take two standard errors.
        share, doubt = 0.5 - (alone[member] - alone[betters]) / apart, 2 * np.sqrt(quadratic.noise / apart)
        worse = share + doubt < 0.5
        others = betters[distances[nearest, betters] > NEAR_COPY * scale]
        if worse[apart.argmin()] and _is_noisy_twin(objective, member, nearest, others):
            state.twins[names[member]] = names[nearest]
            return TWIN_MUST_GAIN * quadratic.noise / (float(quadratic.value.sum()) or 1.0) if weighed else np.inf
        return 0.0 if weighed and (worse & (share < doubt)).any() else None

    order = np.lexsort((alone, ~np.isin(names, list(forced))))
    for place in range(len(order) - 1, 0, -1):
        member, betters = order[place], order[:place]
        nearest = betters[distances[member, betters].argmin()]
        needed = None if names[member] in forced else must_gain(member, nearest, betters)
        without = state.allowed & (np.arange(len(order)) != member)
        if needed is None or (needed < np.inf and loss_of(tuple(without)) - loss_of(tuple(state.allowed)) > needed):
            state.twins.pop(names[member], None)
            continue
        state.allowed[member] = False
        state.weights[:] = best_weights(quadratic, SHRINKAGE, state.weights, allowed=without)
        if distances[member, nearest] <= NEAR_COPY * scale:
            state.copies[names[member]] = names[nearest]
    return state


def _is_noisy_twin(objective: Objective, member: int, original: int, others: Array) -> bool:
    """Whether what it adds to the original is unrelated to the original's predictions and to every other member's.

    A real model fails this: where it departs from another, it leans the way that third models do.
    """
    margins = objective.sample.margins[[member, original, *others], :, objective.preview]
    if objective.sample.truth.task == "multiclass":
        margins = margins - margins.mean(axis=1, keepdims=True)
    lines = [margins[0] - margins[1], margins[1], *(margins[2:] - margins[1])]
    related = correlations([line.T for line in lines])[0, 1:]
    return bool(np.abs(related).max() < 0.02 + 3 / np.sqrt(margins[0].size))


def _scale(objective: Objective, quadratic: Quadratic, weights: Array) -> float:
    """The smaller of the blend's variance and its errors', in the units of the curvature."""
    blend = np.einsum("m,moc->oc", weights, objective.sample.margins[:, :, objective.preview])
    second = objective.terms(blend, objective.preview)[2]
    spread = (second * (blend - blend.mean(axis=1, keepdims=True)) ** 2).sum(axis=0).mean()
    return float(min(spread * len(objective.sample.truth), 2 * quadratic.value.sum()))
