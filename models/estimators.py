"""The user's own models: any scikit-learn estimator or pipeline, or a pair of plain functions."""

import inspect
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np

from oofstack.competition.arrays import Array
from oofstack.competition.errors import UserError
from oofstack.models.estimator_inputs import fit_preparation, prepare
from oofstack.models.estimator_outputs import LEAST_CHANCE, describe_task, from_outputs, from_scores
from oofstack.models.margin_loss import make_loss
from oofstack.models.protocol import Examples, Fitting, Matrix, Model, State

_OFFERED = ("weights", "categorical", "rounds", "seed")


class Estimator(Model):
    """Its settings are the estimator's parameters."""

    def __init__(self, estimator: Any) -> None:
        if isinstance(estimator, type) or not all(
            hasattr(estimator, name) for name in ("fit", "predict", "get_params")
        ):
            raise UserError(f"{estimator!r} is not a scikit-learn estimator. Give an instance, as in Ridge().")
        self.estimator = estimator

    def setting_names(self) -> list[str]:
        return list(self.estimator.get_params())

    def staged(self, settings: Mapping[str, Any]) -> bool:
        return _rounds_parameter(self.estimator) is not None

    def scales_target(self, settings: Mapping[str, Any]) -> bool:
        from sklearn.utils import get_tags

        final = _steps(self._configured(settings))[-1]
        losses = [getattr(final, name, None) for name in ("loss", "criterion", "objective")]
        counts = any(word in str(losses) for word in ("poisson", "gamma", "tweedie"))
        return not (counts or get_tags(final).target_tags.positive_only or hasattr(final, "inverse_func"))

    def fit(self, fitting: Fitting) -> State:
        from sklearn.base import is_classifier
        from sklearn.utils.validation import has_fit_parameter

        estimator, examples = self._configured(fitting.settings), fitting.examples
        steps = _steps(estimator)
        final, name = steps[-1], type(steps[-1]).__name__
        if is_classifier(final) and fitting.objective not in ("binary", "multiclass"):
            raise UserError(f"{name} is a classifier, but this task predicts a number. Use a regressor.")
        if not is_classifier(final) and fitting.objective == "multiclass":
            raise UserError(f"{name} is not a classifier, but this task has several classes. Use a classifier.")
        _offer_resources(estimator, fitting)
        arguments = _offer_levels(final, examples.matrix) if len(steps) == 1 else None
        preparation = fit_preparation(steps, examples.matrix, native_levels=arguments is not None)
        arguments = arguments or {}
        if examples.weights is not None and has_fit_parameter(final, "sample_weight"):
            arguments[f"{_prefix(estimator)}sample_weight"] = examples.weights
        else:
            examples = _resampled(examples, fitting.seed)

        state, labels = describe_task(fitting, examples)
        if is_classifier(final) and len(state["classes"]) == 1:
            estimator = None
        else:
            # Some classifiers insist on classes that run from zero with none left out.
            labels = np.searchsorted(state["classes"], labels) if is_classifier(final) else labels
            estimator.fit(prepare(preparation, examples.matrix), labels, **arguments)
        state |= {"estimator": estimator, "preparation": preparation, "rounds": None}
        if fitting.watch is not None:
            loss = make_loss(fitting.watch, fitting.objective, fitting.outputs)
            stages = _stages(state, fitting.watch.matrix)
            state["curve"] = np.array([loss.at(margins.T)[0] / loss.weights.sum() for margins in stages])
        return state

    def truncate(self, state: State, rounds: int) -> State:
        return state | {"rounds": rounds}

    def predict(self, state: State, matrix: Matrix, threads: int) -> Array:
        return deque(islice(_stages(state, matrix), state["rounds"]), maxlen=1)[0]

    def _configured(self, settings: Mapping[str, Any]) -> Any:
        from sklearn.base import clone

        return clone(self.estimator).set_params(**settings)


class Functions(Model):
    """`fit(X, y, ...)` returns anything, from which `predict(fitted, X)` gives probabilities or numbers.

    `fit` gets `weights`, `categorical`, `rounds`, `seed` and its own settings by keyword, if it names them.
    """

    def __init__(self, fit: Callable[..., Any], predict: Callable[..., Any]) -> None:
        self.fit_function, self.predict_function = fit, predict

    def scales_target(self, settings: Mapping[str, Any]) -> bool:
        return False

    def setting_names(self) -> list[str]:
        return [name for name in self._keywords() if name not in _OFFERED]

    def check(self, settings: Mapping[str, Any]) -> None:
        if not any(keyword.kind is keyword.VAR_KEYWORD for keyword in self._keywords().values()):
            super().check(settings)

    def fit(self, fitting: Fitting) -> State:
        keywords = self._keywords()
        examples = fitting.examples if "weights" in keywords else _resampled(fitting.examples, fitting.seed)
        offers = (examples.weights, examples.matrix.categorical, fitting.rounds, fitting.seed % 2**31)
        arguments = {
            name: offer
            for name, offer in zip(_OFFERED, offers, strict=True)
            if name in keywords and (offer is not None or keywords[name].default is inspect.Parameter.empty)
        }
        state, labels = describe_task(fitting, examples)
        # Copies, since other fits read the same rows and the function may write to its arguments.
        fitted = self.fit_function(examples.matrix.values.copy(), labels.copy(), **{**arguments, **fitting.settings})
        return state | {"fitted": fitted}

    def predict(self, state: State, matrix: Matrix, threads: int) -> Array:
        outputs = np.asarray(self.predict_function(state["fitted"], matrix.values.copy()), dtype=np.float64)
        widths = {"binary": (1, 2), "multiclass": (state["outputs"], len(state["classes"]))}.get(
            state["objective"], (1,)
        )
        name = getattr(self.predict_function, "__name__", "predict")
        if outputs.shape[:1] != (len(matrix),) or outputs[0].size not in widths:
            raise UserError(f"{name} returned the shape {outputs.shape}. Return the shape {(len(matrix), widths[0])}.")
        if len(state["classes"]) and not ((outputs >= -LEAST_CHANCE) & (outputs <= 1 + LEAST_CHANCE)).all():
            raise UserError(f"{name} returned values outside 0 to 1. For this task, return probabilities.")
        if state["objective"] == "binary":
            outputs = outputs.reshape(len(matrix), -1)[:, -1]
        return from_outputs(state, outputs)

    def _keywords(self) -> dict[str, inspect.Parameter]:
        return dict(list(inspect.signature(self.fit_function).parameters.items())[2:])


def _steps(estimator: Any) -> list[Any]:
    if not hasattr(estimator, "named_steps"):
        return [estimator]
    return [step for _, step in estimator.steps if step not in (None, "passthrough")]


def _prefix(estimator: Any) -> str:
    """What goes before the name of a parameter of the last step."""
    return f"{estimator.steps[-1][0]}__" if hasattr(estimator, "named_steps") else ""


def _rounds_parameter(estimator: Any) -> str | None:
    final = _steps(estimator)[-1]
    names = [name for name in ("n_estimators", "max_iter") if hasattr(final, name)]
    return _prefix(estimator) + names[0] if names and hasattr(final, "staged_predict") else None


def _offer_resources(estimator: Any, fitting: Fitting) -> None:
    """A seed wherever the user fixed none, the thread count, and the rounds that were settled."""
    for name, value in estimator.get_params().items():
        if name.endswith("random_state") and value is None:
            estimator.set_params(**{name: fitting.seed % 2**31})
        elif name.endswith("n_jobs") and (value is not None or fitting.threads > 1 or hasattr(estimator, "objective")):
            # None means one thread to scikit-learn, and every core to the boosters' wrappers.
            estimator.set_params(**{name: fitting.threads})
    if fitting.rounds and (parameter := _rounds_parameter(estimator)):
        estimator.set_params(**{parameter: fitting.rounds})


def _offer_levels(estimator: Any, matrix: Matrix) -> dict[str, Any] | None:
    """Tells the estimator which columns are categories. Returns the arguments for its `fit`, or None if it cannot."""
    if hasattr(estimator, "categorical_features"):
        estimator.set_params(categorical_features=matrix.categorical or None)
        return {}
    if hasattr(estimator, "enable_categorical"):
        estimator.set_params(enable_categorical=True, feature_types=["c" if count else "q" for count in matrix.levels])
        return {}
    if "categorical_feature" in inspect.signature(estimator.fit).parameters:
        return {"categorical_feature": matrix.categorical}
    return None


def _resampled(examples: Examples, seed: int) -> Examples:
    """For a model that takes no weights: each row as many times as its weight, rounded up or down at random."""
    if examples.weights is None:
        return examples
    ends = np.floor(np.cumsum(examples.weights) + np.random.default_rng(seed).random()).astype(np.int64)
    return examples[np.repeat(np.arange(len(examples)), np.diff(ends, prepend=0))]


def _stages(state: State, matrix: Matrix) -> Iterator[Array]:
    """Margins after each round, or just once from an estimator that has no rounds."""
    from sklearn.base import is_classifier

    if state["estimator"] is None:
        yield from_scores(state, np.zeros((len(matrix), 1)))
        return
    *transformers, final = _steps(state["estimator"])
    values = prepare(state["preparation"], matrix)
    for transformer in transformers:
        values = transformer.transform(values)

    if is_classifier(final) and hasattr(final, "estimator_weights_"):
        # AdaBoost divides its votes by their total, which leaves every probability near even. This gives logits back.
        totals = np.cumsum(final.estimator_weights_) * (1 - 1 / len(state["classes"]))
        for total, scores in zip(totals, final.staged_decision_function(values), strict=False):
            yield from_scores(state, total * scores)
        return
    method = next(name for name in ("predict_proba", "decision_function", "predict") if hasattr(final, name))
    method = method if is_classifier(final) else "predict"
    staged = getattr(final, f"staged_{method}", None)
    for outputs in staged(values) if staged else [getattr(final, method)(values)]:
        if method == "predict" and is_classifier(final):
            outputs = np.eye(len(state["classes"]))[outputs]
        yield (from_scores if method == "decision_function" else from_outputs)(state, outputs)
