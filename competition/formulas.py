"""The arithmetic of the built-in metrics.

Blending and threshold searches call these thousands of times, so they are plain numpy, without scikit-learn's
input checks. Each takes a `Truth` and float64 answers (row, output), and averages over several targets.
"""

from collections.abc import Callable, Iterator

import numpy as np

from oofstack.competition.arrays import Array
from oofstack.competition.losses import row_losses, to_space
from oofstack.competition.truth import Truth


def _weights(truth: Truth) -> Array:
    return np.ones(len(truth)) if truth.weights is None else truth.weights


def _ratio(above: Array | float, below: Array | float) -> Array:
    """Zero where the denominator is."""
    return np.asarray(np.divide(above, below, out=np.zeros(np.shape(above)), where=np.asarray(below) != 0))


def _mean(values: list[float]) -> float:
    return float(np.mean(values)) if values else float("nan")


def _sweeps(truth: Truth, scores: Array) -> Iterator[tuple[Array, Array]]:
    """For each output that has both kinds of row: true and false positives at each falling threshold."""
    weights = _weights(truth)
    for positive, column in zip(truth.dense.T, scores.T, strict=True):
        order = np.argsort(-column)
        ends = np.append(np.flatnonzero(np.diff(column[order])), len(order) - 1)
        hits = np.cumsum((positive * weights)[order])[ends]
        misses = np.cumsum(((1 - positive) * weights)[order])[ends]
        if hits[-1] > 0 and misses[-1] > 0:
            yield hits, misses


def auc(truth: Truth, scores: Array) -> float:
    return _mean(
        [
            np.diff(misses, prepend=0) @ (hits - np.diff(hits, prepend=0) / 2) / (hits[-1] * misses[-1])
            for hits, misses in _sweeps(truth, scores)
        ]
    )


def gini(truth: Truth, scores: Array) -> float:
    return 2 * auc(truth, scores) - 1


def average_precision(truth: Truth, scores: Array) -> float:
    sweeps = _sweeps(truth, scores)
    return _mean([np.diff(hits, prepend=0) @ _ratio(hits, hits + misses) / hits[-1] for hits, misses in sweeps])


def log_loss(truth: Truth, probabilities: Array) -> float:
    return float(truth.mean(row_losses("log", truth, probabilities)))


def brier(truth: Truth, probabilities: Array) -> float:
    per_output = truth.mean((probabilities - truth.dense) ** 2)
    return float(per_output.sum() if truth.task == "multiclass" else per_output.mean())


def normalised_entropy(truth: Truth, probabilities: Array) -> float:
    """Log loss as a share of that of always answering the base rate."""
    entropy = log_loss(truth, np.broadcast_to(truth.mean(truth.dense), probabilities.shape))
    return log_loss(truth, probabilities) / entropy if entropy else float("nan")


def calibration_ratio(truth: Truth, probabilities: Array) -> float:
    """Predicted positives over observed ones."""
    observed = float(truth.mean(truth.labels).sum())
    return float(truth.mean(probabilities).sum()) / observed if observed else float("nan")


def confusions(truth: Truth, labels: Array) -> Array:
    """(target, true class, answered class): the weight of the rows in each cell."""
    size = len(truth.classes)
    cells = (truth.labels * size + labels).astype(np.intp)
    return np.stack([np.bincount(column, truth.weights, size * size).reshape(size, size) for column in cells.T])


def _per_target(formula: Callable[[Array], Array | float]) -> Callable[[Truth, Array], float]:
    """A metric from a function of one confusion matrix."""

    def averaged(truth: Truth, labels: Array) -> float:
        return _mean([float(formula(table.astype(np.float64))) for table in confusions(truth, labels)])

    return averaged


def _class_f1(table: Array) -> Array:
    return _ratio(2 * np.diag(table), table.sum(axis=0) + table.sum(axis=1))


def _mcc(table: Array) -> Array:
    true, answered, total = table.sum(axis=1), table.sum(axis=0), table.sum()
    spread = max((total**2 - answered @ answered) * (total**2 - true @ true), 0.0)
    return _ratio(np.trace(table) * total - true @ answered, np.sqrt(spread))


def _quadratic_kappa(table: Array) -> Array:
    levels = np.arange(len(table))
    penalty = (levels[:, None] - levels) ** 2
    by_chance = (penalty * np.outer(table.sum(axis=1), table.sum(axis=0))).sum() / table.sum()
    return _ratio(by_chance - (penalty * table).sum(), by_chance)


accuracy = _per_target(lambda table: np.trace(table) / table.sum())
balanced_accuracy = _per_target(lambda table: _ratio(np.diag(table), table.sum(axis=1))[table.any(axis=1)].mean())
precision = _per_target(lambda table: _ratio(table[1, 1], table[:, 1].sum()))
recall = _per_target(lambda table: _ratio(table[1, 1], table[1].sum()))
f1 = _per_target(lambda table: _class_f1(table)[1])
mcc = _per_target(_mcc)
quadratic_kappa = _per_target(_quadratic_kappa)


def f1_macro(truth: Truth, labels: Array) -> float:
    """The mean F1 over the classes that occur, or over the targets where there are several."""
    if len(truth.targets) > 1:
        return f1(truth, labels)
    table = confusions(truth, labels)[0]
    return float(_class_f1(table)[(table + table.T).any(axis=1)].mean())


def f1_micro(truth: Truth, labels: Array) -> float:
    if len(truth.targets) > 1:
        return float(_class_f1(confusions(truth, labels).sum(axis=0))[1])
    return accuracy(truth, labels)


def top_average_precision(truth: Truth, top: Array) -> float:
    """MAP@k with one true label per row: one over the place at which it is first named."""
    return float(truth.mean(((top == truth.labels) / np.arange(1, top.shape[1] + 1)).max(axis=1)))


def rmse(truth: Truth, values: Array) -> float:
    return float(np.sqrt(truth.mean((values - truth.labels) ** 2)).mean())


def rmsle(truth: Truth, values: Array) -> float:
    errors = to_space("squared_log", values) - to_space("squared_log", truth.labels)
    return float(np.sqrt(truth.mean(errors**2)).mean())


def mae(truth: Truth, values: Array) -> float:
    return float(truth.mean(row_losses("absolute", truth, values)))


def median_absolute_error(truth: Truth, values: Array) -> float:
    errors = np.abs(values - truth.labels)
    if truth.weights is None:
        return float(np.median(errors, axis=0).mean())
    order = np.argsort(errors, axis=0)
    running = np.cumsum(truth.weights[order], axis=0)
    # Where half the weight ends exactly on a row, the median lies between that row and the next.
    middles = np.stack([(running >= running[-1] / 2).argmax(axis=0), (running > running[-1] / 2).argmax(axis=0)])
    return float(np.take_along_axis(errors, np.take_along_axis(order, middles, axis=0), axis=0).mean())


def mape(truth: Truth, values: Array) -> float:
    """As a fraction, like scikit-learn's."""
    return float(truth.mean(row_losses("relative", truth, values)))


def smape(truth: Truth, values: Array) -> float:
    """In per cent, from 0 to 200, like Kaggle's."""
    return float(200 * truth.mean(_ratio(np.abs(values - truth.labels), np.abs(values) + np.abs(truth.labels))).mean())


def r2(truth: Truth, values: Array) -> float:
    spread = truth.mean((truth.labels - truth.mean(truth.labels)) ** 2)
    return float(_ratio(spread - truth.mean((values - truth.labels) ** 2), spread).mean())


def _ranked(truth: Truth, scores: Array, k: int | None) -> tuple[Array, Array, Array, Array]:
    """Rows by query, best score first: their query, relevance, place from 1, and whether that is within k.

    Ties fall in a fixed shuffled order, since a file sorted by relevance would otherwise flatter a constant.
    """
    assert truth.queries is not None
    queries = np.unique(truth.queries, return_inverse=True)[1]
    order = np.lexsort((np.random.default_rng(0).random(len(truth)), -scores[:, 0], queries))
    queries = queries[order]
    place = np.arange(1, len(order) + 1) - np.searchsorted(queries, queries)
    return queries, truth.labels[order, 0], place, place <= (k or len(order))


def _over_queries(truth: Truth, per_query: Array) -> float:
    """A query weighs as its rows do on average."""
    assert truth.queries is not None
    queries = np.unique(truth.queries, return_inverse=True)[1]
    return float(np.average(per_query, weights=np.bincount(queries, _weights(truth)) / np.bincount(queries)))


def ndcg(truth: Truth, scores: Array, k: int | None) -> float:
    """With the relevance itself as the gain, like scikit-learn's. A query with nothing relevant scores 0."""

    def discounted_gain(by: Array) -> Array:
        queries, relevance, place, shown = _ranked(truth, by, k)
        return np.bincount(queries, relevance * shown / np.log2(place + 1))

    return _over_queries(truth, _ratio(discounted_gain(scores), discounted_gain(truth.labels)))


def query_average_precision(truth: Truth, scores: Array, k: int | None) -> float:
    queries, relevance, place, shown = _ranked(truth, scores, k)
    hit = relevance > 0
    running = np.cumsum(hit)
    hits_so_far: Array = running - (running - hit)[np.searchsorted(queries, queries)]
    possible = np.minimum(np.bincount(queries, hit), k or len(hit))
    return _over_queries(truth, _ratio(np.bincount(queries, hit * shown * hits_so_far / place), possible))


def query_precision(truth: Truth, scores: Array, k: int | None) -> float:
    queries, relevance, _, shown = _ranked(truth, scores, k)
    return _over_queries(truth, np.bincount(queries, (relevance > 0) * shown) / (k or np.bincount(queries)))


def query_recall(truth: Truth, scores: Array, k: int | None) -> float:
    queries, relevance, _, shown = _ranked(truth, scores, k)
    hit = relevance > 0
    return _over_queries(truth, _ratio(np.bincount(queries, hit * shown), np.bincount(queries, hit)))
