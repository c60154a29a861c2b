"""Who joins the blend. Likeness to a better member only nominates; the cross-fitted gain decides."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from oofstack.competition.arrays import Array
from oofstack.ensembles.pool import Sample
from oofstack.ensembles.quadratic import Objective, Quadratic
from oofstack.ensembles.weights import SHRINKAGE, best_weights

# Squared distances between two members, as a share of the smaller of the predictions' variance and the errors'.
IDENTICAL = 1e-6
NEAR_COPY = 4e-3
COPY_MUST_GAIN = 1e-4


@dataclass(frozen=True, eq=False)
class Screening:
    sample: Sample
    quadratic: Quadratic
    weights: Array
    allowed: Array
    """(member,): those that were not turned away. Some of them may still have earned no weight."""
    copies: dict[str, str]
    """Each dropped copy's original."""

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
    sample = objective.sample
    state = Screening(sample, quadratic, weights.copy(), np.ones(len(weights), dtype=bool), {})
    curvature, alone = quadratic.over()[0], state.alone
    distances = np.maximum(np.diag(curvature)[:, None] + np.diag(curvature) - 2 * curvature, 0.0)
    scale = _scale(objective, quadratic, weights)
    order = np.lexsort((alone, ~np.isin(sample.names, list(forced))))
    current = None
    for place in range(len(order) - 1, 0, -1):
        member, betters = order[place], order[:place]
        if sample.names[member] in forced:
            continue
        nearest = betters[distances[member, betters].argmin()]
        copy = distances[member, nearest] <= NEAR_COPY * scale
        without = state.allowed & (np.arange(len(order)) != member)
        if state.weights[member] > 0 and distances[member, nearest] > IDENTICAL * scale:
            if not (copy or _overshadowed(alone[member] - alone[betters], distances[member, betters], quadratic.noise)):
                continue
            current = state.loss(state.allowed) if current is None else current
            reduced = state.loss(without)
            if reduced - current > (COPY_MUST_GAIN if copy else 0.0):
                continue
            current = reduced
        elif copy:
            current = None
        else:
            continue
        state.allowed[member] = False
        state.weights[:] = best_weights(quadratic, SHRINKAGE, state.weights, allowed=without)
        if copy:
            state.copies[sample.names[member]] = sample.names[nearest]
    return state


def _overshadowed(behind: Array, distances: Array, noise: float) -> bool:
    """Whether, paired with some better member, its best share is clearly under a half and not clearly above zero."""
    distances = np.maximum(distances, 1e-30)
    share, doubt = 0.5 - behind / distances, 2 * np.sqrt(noise / distances)
    return bool(((share < doubt) & (share + doubt < 0.5)).any())


def _scale(objective: Objective, quadratic: Quadratic, weights: Array) -> float:
    """The smaller of the blend's variance and its errors', in the units of the curvature."""
    blend = np.einsum("m,moc->oc", weights, objective.sample.margins[:, :, objective.preview])
    second = objective.terms(blend, objective.preview)[2]
    spread = (second * (blend - blend.mean(axis=1, keepdims=True)) ** 2).sum(axis=0).mean()
    return float(min(spread * len(objective.sample.truth), 2 * quadratic.value.sum()))
