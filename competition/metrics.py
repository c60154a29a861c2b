"""Metrics, each of which knows its direction, the input that it takes and the loss to train on."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np

from oofstack.competition import formulas
from oofstack.competition.arrays import Array
from oofstack.competition.errors import unknown
from oofstack.competition.extensions import register
from oofstack.competition.losses import Loss
from oofstack.competition.truth import Task, Truth

Takes: TypeAlias = Literal["probability", "score", "label", "top", "number"]
"""What a metric scores, called *answers*: outputs as they are (of a "score", only the order matters), positions in
`Truth.classes` (row, target) for "label", or the best classes in order (row, k) for "top"."""

CLASSIFICATION: tuple[Task, ...] = ("binary", "multiclass")
LABELLED: tuple[Task, ...] = ("binary", "multiclass", "ordinal")
NUMERIC: tuple[Task, ...] = ("regression",)


@dataclass(frozen=True)
class Metric:
    name: str
    formula: Callable[[Truth, Array], float]
    takes: Takes
    tasks: tuple[Task, ...]
    """The tasks that it can score, the most natural first."""
    higher_is_better: bool = False
    numeric_loss: Loss = "squared"
    """What to train on where outputs are numbers. Probabilities are always trained on log loss."""
    perfect: float = 0.0
    k: int | None = None
    columns: tuple[str, ...] = ()
    """Columns that the formula reads from `Truth.columns`."""

    def loss(self, truth: Truth) -> Loss:
        return "log" if truth.probabilistic else self.numeric_loss

    def score(self, truth: Truth, answers: Array) -> float:
        """In the metric's own units and sign. NaN where these rows cannot be scored, as AUC with one class."""
        return float(self.formula(truth, np.asarray(answers, dtype=np.float64)))

    def answers(self, truth: Truth, outputs: Array) -> Array:
        """Outputs turned into answers by the plain rule: the likeliest class, the nearest level or the top k."""
        if self.takes == "top":
            per_class = outputs if truth.task == "multiclass" else np.hstack([1 - outputs, outputs])
            return np.argsort(-per_class, axis=1, kind="stable")[:, : self.k]
        if self.takes != "label":
            return outputs
        if truth.task == "multiclass":
            return np.asarray(outputs.argmax(axis=1)[:, None])
        return np.asarray(np.clip(np.rint(outputs), 0, len(truth.classes) - 1), dtype=np.intp)

    def evaluate(self, truth: Truth, outputs: Array) -> float:
        """The score of outputs under the plain rule."""
        return self.score(truth, self.answers(truth, outputs))

    def error(self, score: float) -> float:
        """A score's distance from a perfect one, so that lower is always better: 1 - AUC, or RMSE itself."""
        if self.higher_is_better:
            return self.perfect - score
        return abs(score - self.perfect) if self.perfect else score  # a ratio can miss on either side


def _gain(name: str, formula: Callable[..., float], takes: Takes, tasks: tuple[Task, ...]) -> Metric:
    return Metric(name, formula, takes, tasks, higher_is_better=True, perfect=1.0)


BUILT_IN = {
    metric.name: metric
    for metric in (
        _gain("auc", formulas.auc, "score", CLASSIFICATION),
        _gain("gini", formulas.gini, "score", CLASSIFICATION),
        _gain("average_precision", formulas.average_precision, "score", CLASSIFICATION),
        Metric("logloss", formulas.log_loss, "probability", CLASSIFICATION),
        Metric("brier", formulas.brier, "probability", CLASSIFICATION),
        Metric("normalised_entropy", formulas.normalised_entropy, "probability", CLASSIFICATION),
        Metric("calibration_ratio", formulas.calibration_ratio, "probability", ("binary",), perfect=1.0),
        _gain("accuracy", formulas.accuracy, "label", LABELLED),
        _gain("balanced_accuracy", formulas.balanced_accuracy, "label", LABELLED),
        _gain("precision", formulas.precision, "label", ("binary",)),
        _gain("recall", formulas.recall, "label", ("binary",)),
        _gain("f1", formulas.f1, "label", ("binary",)),
        _gain("f1_macro", formulas.f1_macro, "label", LABELLED),
        _gain("f1_micro", formulas.f1_micro, "label", LABELLED),
        _gain("mcc", formulas.mcc, "label", LABELLED),
        _gain("qwk", formulas.quadratic_kappa, "label", ("ordinal", "multiclass", "binary")),
        Metric("rmse", formulas.rmse, "number", NUMERIC),
        Metric("rmsle", formulas.rmsle, "number", NUMERIC, numeric_loss="squared_log"),
        Metric("mae", formulas.mae, "number", NUMERIC, numeric_loss="absolute"),
        Metric("medae", formulas.median_absolute_error, "number", NUMERIC, numeric_loss="absolute"),
        Metric("mape", formulas.mape, "number", NUMERIC, numeric_loss="relative"),
        Metric("smape", formulas.smape, "number", NUMERIC, numeric_loss="absolute"),
        _gain("r2", formulas.r2, "number", NUMERIC),
    )
}

_WITHIN_QUERIES = {
    "ndcg": formulas.ndcg,
    "map": formulas.query_average_precision,
    "precision": formulas.query_precision,
    "recall": formulas.query_recall,
}
_ALIASES = {"roc_auc": "auc", "log_loss": "logloss", "normalized_entropy": "normalised_entropy", "kappa": "qwk"}


def find_metric(name: str, own: Mapping[str, Metric] | None = None, *, ranking: bool = False) -> Metric:
    """The user's own metric of this name, or a built-in one.

    `map@k` scores the top k labels of each row, unless `ranking` says that rows are ranked within queries.
    """
    if own and name in own:
        return own[name]
    name = name.strip().lower().replace("-", "_")
    name = _ALIASES.get(name, name)
    if name in BUILT_IN:
        return BUILT_IN[name]
    cut = re.fullmatch(r"(\w+)(?:@([1-9]\d*))?", name)
    if cut is None or cut[1] not in _WITHIN_QUERIES:
        raise unknown("metric", name, [*BUILT_IN, *(own or ()), "map@3", "ndcg@10", "precision@10", "recall@10"])
    k = int(cut[2]) if cut[2] else None
    if cut[1] == "map" and k and not ranking:
        return replace(_gain(name, formulas.top_average_precision, "top", ("multiclass", "binary")), k=k)
    return replace(
        _gain(name, partial(_WITHIN_QUERIES[cut[1]], k=k), "score", ("ranking",)), k=k, numeric_loss="ranking"
    )


def metric(
    *,
    higher_is_better: bool,
    takes: Takes = "number",
    loss: Loss = "squared",
    columns: Sequence[str] = (),
    name: str | None = None,
) -> Callable[[Callable[..., float]], Callable[..., float]]:
    """Register `function(labels, predicted)` as a metric.

    Both arguments have one axis where there is one target and one output. Classes come as positions: 0 and 1 if
    binary. Each of `columns` comes as a keyword argument, and `sample_weight` does when rows are weighted.
    """
    tasks: dict[Takes, tuple[Task, ...]] = {
        "probability": CLASSIFICATION,
        "score": (*CLASSIFICATION, "regression", "ranking"),
        "label": LABELLED,
        "number": ("regression", *CLASSIFICATION),
    }
    if takes not in tasks:
        raise unknown("kind of metric input", takes, tasks)

    def decorate(function: Callable[..., float]) -> Callable[..., float]:
        title = name or function.__name__
        formula = partial(_call_own, function, tuple(columns))
        register(
            "metric", title, Metric(title, formula, takes, tasks[takes], higher_is_better, loss, columns=(*columns,))
        )
        return function

    return decorate


def _call_own(function: Callable[..., float], columns: tuple[str, ...], truth: Truth, answers: Array) -> float:
    extra: dict[str, Any] = {column: truth.columns[column] for column in columns}
    if truth.weights is not None:
        extra["sample_weight"] = truth.weights
    labels, predicted = (values[:, 0] if values.shape[1] == 1 else values for values in (truth.labels, answers))
    return function(labels.copy(), predicted.copy(), **extra)
