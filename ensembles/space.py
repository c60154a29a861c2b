"""The space in which members are combined: logits for probabilities, logs for RMSLE, else the numbers themselves."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from oofstack.competition.arrays import Array
from oofstack.competition.losses import Loss, from_margins, from_space, to_margins, to_space
from oofstack.competition.truth import Task, Truth

# An imported probability of exactly 0 or 1 must not outvote every other member.
SUREST_LOGIT = 21.0


@dataclass(frozen=True, eq=False)
class Space:
    task: Task
    targets: tuple[str, ...]
    classes: tuple[str, ...]
    loss: Loss
    scales: dict[str, float] = field(default_factory=dict)
    """For ranking, where each member's scores have a scale of their own: what brings them to a common one."""

    @property
    def truth(self) -> Truth:
        """The task, without rows."""
        return Truth(self.task, np.empty((0, len(self.targets))), self.targets, self.classes)

    def margins(self, outputs: Array, name: str = "") -> Array:
        """(row, output) to (output, row). With rows last, sums over a few outputs run at full speed."""
        if self.loss == "log":
            return np.asarray(np.clip(to_margins(self.truth, outputs), -SUREST_LOGIT, SUREST_LOGIT).T)
        values = to_space(self.loss, np.asarray(outputs, dtype=np.float64)).T
        return values * self.scales[name] if name in self.scales else values

    def outputs(self, margins: Array) -> Array:
        """(output, row) to (row, output). One memory layout keeps the order of sums the same for any row count."""
        return from_space(self.loss, from_margins(self.truth, np.ascontiguousarray(margins.T, dtype=np.float64)))


def weighted_sum(weights: Iterable[float], arrays: Iterable[Array]) -> Array:
    """Term by term, since a matrix product rounds a row differently according to the rows around it."""
    return np.asarray(sum(float(weight) * array for weight, array in zip(weights, arrays, strict=True)))


def within_queries(values: Array, queries: Array) -> Array:
    """(..., row) less the mean of each row's query, which no ranking can see."""
    codes = np.unique(queries, return_inverse=True)[1]
    sizes = np.bincount(codes)
    means = [(np.bincount(codes, line) / sizes)[codes] for line in values.reshape(-1, len(codes))]
    return np.asarray(values - np.reshape(means, values.shape))


def ranking_residuals(scores: Array, relevance: Array, queries: Array) -> Array:
    """(row,): what is left of relevance, within queries, after the best rising line through the scores."""
    scores, relevance = within_queries(np.stack([scores, relevance]), queries)
    return np.asarray(scores * max(scores @ relevance, 0.0) / (scores @ scores or 1.0) - relevance)
