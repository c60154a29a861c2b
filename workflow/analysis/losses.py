"""Each row's loss on any task, and whether two sets of them differ by more than chance."""

import numpy as np

from oofstack.competition.arrays import Array, sample_rows
from oofstack.competition.losses import Loss, row_losses
from oofstack.competition.truth import Truth
from oofstack.ensembles.space import ranking_residuals

LOSS_NAMES = {
    "log": "log loss",
    "squared": "squared error",
    "squared_log": "squared log error",
    "absolute": "absolute error",
    "relative": "relative error",
    "ranking": "unexplained relevance",
}


def losses_of(loss: Loss, truth: Truth, outputs: Array) -> Array:
    """(row,), not weighted. A ranker's is the square of what its scores leave of relevance, within queries."""
    if loss != "ranking" or truth.queries is None:
        return row_losses(loss, truth, outputs)
    return ranking_residuals(outputs[:, 0], truth.labels[:, 0], truth.queries) ** 2


def weighted_losses(loss: Loss, truth: Truth, outputs: Array) -> Array:
    """(row,), whose plain mean is the weighted mean loss."""
    losses = losses_of(loss, truth, outputs)
    return losses if truth.weights is None else losses * truth.weights / (truth.weights.mean() or 1.0)


def clearly_above(losses: Array, others: Array, errors: float = 3.0) -> bool:
    """Whether the same rows' `losses` exceed `others` by this many standard errors."""
    differences = losses - others
    return bool(len(losses) > 10 and differences.mean() > errors * differences.std() / np.sqrt(len(losses)))


def some_rows(rows: Array, most: int, truth: Truth) -> Array:
    """A fixed random choice of at most `most` of these rows. For ranking, query by query."""
    return rows[sample_rows(len(rows), most, queries=None if truth.queries is None else truth.queries[rows])]
