"""XGBoost, with any of its native parameters."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import xgboost
from xgboost.sklearn import XGBModel

from oofstack.competition.arrays import Array
from oofstack.models import boosting
from oofstack.models.protocol import Examples, Fitting, Matrix, Model, State
from oofstack.models.scaling import chunks

if TYPE_CHECKING:
    from optuna import Trial

OBJECTIVES = {
    "binary": "binary:logistic",
    "multiclass": "multi:softprob",
    "squared": "reg:squarederror",
    "absolute": "reg:absoluteerror",
    "ranking": "rank:ndcg",
}
ALIASES = {"eta": "learning_rate", "lambda": "reg_lambda", "alpha": "reg_alpha", "min_split_loss": "gamma"}
NATIVE_ONLY = (
    *("seed", "updater", "max_cached_hist_node", "tweedie_variance_power", "huber_slope", "quantile_alpha"),
    *("sample_type", "normalize_type", "rate_drop", "one_drop", "skip_drop", "ndcg_exp_gain"),
    *("lambdarank_pair_method", "lambdarank_num_pair_per_sample", "lambdarank_normalization", "lambdarank_unbiased"),
)
WRAPPER_ONLY = (
    "callbacks",
    "early_stopping_rounds",
    "enable_categorical",
    "feature_types",
    "importance_type",
    "missing",
)
SKETCHED_ROWS = 25_000
MOST_LEVELS = 256
"""Rarer levels count as missing. XGBoost gives each level a bin, and over-fits on thousands of them."""


class XGBoost(Model):
    takes_offset = True

    def staged(self, settings: Mapping[str, Any]) -> bool:
        return True

    def scales_target(self, settings: Mapping[str, Any]) -> bool:
        return "objective" not in settings

    def setting_names(self) -> list[str]:
        shared = [name for name in XGBModel().get_params() if name not in WRAPPER_ONLY]
        return [*shared, *ALIASES, *NATIVE_ONLY, "pace"]

    def fit(self, fitting: Fitting) -> State:
        own = {ALIASES.get(name, name): value for name, value in fitting.settings.items()}
        pace, most_rounds, stage = boosting.schedule(fitting, own, "n_estimators")
        objective = own.pop("objective") if callable(own.get("objective")) else None
        params = _defaults(fitting, pace) | own | {"nthread": fitting.threads, "n_jobs": fitting.threads}
        examples, sizes = boosting.by_query(fitting.examples)
        binning = {"max_bin": params["max_bin"], "nthread": fitting.threads}
        if params["tree_method"] == "hist" and params.get("booster", "gbtree") == "gbtree":
            data = boosting.binned_once(examples, binning, lambda: _binned(examples.matrix, binning))
        else:
            data = _plain(examples.matrix, fitting.threads)
        caches = [_labelled(data, examples, sizes)]
        if fitting.watch is not None:
            watch = boosting.by_query(fitting.watch)[0]
            fitting = replace(fitting, watch=watch)
            caches.append(_plain(watch.matrix, fitting.threads))
        if objective or examples.matrix.offset is not None:
            params["base_score"] = 0.5 if fitting.objective == "binary" else 0.0  # a margin of zero
        booster = xgboost.Booster(params, caches)

        def step(round_: int) -> None:
            if round_ and round_ % stage == 0:
                booster.set_param({"learning_rate": boosting.rate_at(round_, params["learning_rate"], stage)})
            booster.update(data, round_, objective and (lambda margins, _: objective(examples.labels[:, 0], margins)))

        # Only a native regression objective, such as Poisson's, needs its own link undone.
        linked = "objective" in own and fitting.objective in ("squared", "absolute")
        state = boosting.boost(
            fitting, most_rounds, step, lambda: booster.predict(caches[1], output_margin=not linked), margins=True
        )
        return {**state, "booster": bytes(booster.save_raw()), "linked": linked}

    def truncate(self, state: State, rounds: int) -> State:
        booster = _load(state, 1)
        return {**state, "booster": bytes(booster[: min(rounds, booster.num_boosted_rounds())].save_raw())}

    def predict(self, state: State, matrix: Matrix, threads: int) -> Array:
        kind = "value" if state["linked"] else "margin"
        return np.asarray(
            _load(state, threads).inplace_predict(_capped(matrix), predict_type=kind, validate_features=False)
        )

    def represent(self, state: State, matrix: Matrix, threads: int) -> Matrix:
        booster = _load(state, threads)
        booster = booster[: min(200, booster.num_boosted_rounds())]
        nodes = max(tree.count("\n") for tree in booster.get_dump())
        return boosting.leaves_as_matrix(booster.predict(_plain(matrix, threads), pred_leaf=True), nodes)

    def contributions(self, state: State, matrix: Matrix) -> Array:
        parts = _load(state, 1).predict(_plain(matrix, 1), pred_contribs=True)
        return parts.reshape(len(matrix), -1, len(matrix.levels) + 1)

    def importance(self, state: State) -> Array:
        booster = _load(state, 1)
        gains = booster.get_score(importance_type="total_gain")
        return np.array([gains.get(f"f{column}", 0.0) for column in range(booster.num_features())])

    def space(self, trial: "Trial") -> dict[str, Any]:
        return {
            "max_depth": trial.suggest_int("max_depth", 2, 10),
            "min_child_weight": trial.suggest_float("min_child_weight", 0.1, 50.0, log=True),
            "colsample_bytree": trial.suggest_float("colsample_bytree", 0.3, 1.0),
            "colsample_bynode": trial.suggest_float("colsample_bynode", 0.3, 1.0),
            "subsample": trial.suggest_float("subsample", 0.5, 1.0),
            "reg_lambda": trial.suggest_float("reg_lambda", 0.01, 50.0, log=True),
            "max_cat_to_onehot": trial.suggest_int("max_cat_to_onehot", 2, 100, log=True),
        }


def _defaults(fitting: Fitting, pace: float) -> dict[str, Any]:
    rows = len(fitting.examples)
    params = {
        "objective": OBJECTIVES[fitting.objective],
        "learning_rate": 1.5 * boosting.starting_rate(fitting) * pace,
        "max_depth": int(np.clip(np.log2(rows) / 2 - 1, 3, 9)),
        "min_child_weight": min(rows / 100, 2.0),
        "subsample": 0.8 if rows > 50 else 1.0,
        "colsample_bytree": 0.6 if len(fitting.examples.matrix.levels) > 4 else 1.0,
        "reg_lambda": 3.0,
        "max_cat_to_onehot": 16,
        "max_cat_threshold": 16,
        "max_bin": 256,
        "tree_method": "hist",
        "device": fitting.device,
        "seed": fitting.seed,
        "verbosity": 0,
    }
    if fitting.objective == "binary":
        params["base_score"] = float(
            np.clip(np.average(fitting.examples.labels[:, 0], weights=fitting.examples.weights), 1e-4, 1 - 1e-4)
        )
    if fitting.objective == "multiclass":
        params["num_class"] = fitting.outputs
    if fitting.objective == "ranking":
        params["ndcg_exp_gain"] = False
    return params


def _capped(matrix: Matrix) -> Array:
    crowded = [column for column, levels in enumerate(matrix.levels) if levels > MOST_LEVELS]
    if not crowded:
        return matrix.values
    values = matrix.values.copy()
    values[:, crowded] = np.where(values[:, crowded] < MOST_LEVELS, values[:, crowded], np.nan)
    return values


def _typed(matrix: Matrix) -> dict[str, Any]:
    return {"feature_types": ["c" if levels else "q" for levels in matrix.levels], "enable_categorical": True}


class _Pieces(xgboost.DataIter):
    """A matrix, a run of rows at a time, so that capping its levels never copies the whole."""

    def __init__(self, matrix: Matrix) -> None:
        super().__init__()
        self._matrix = matrix
        self.reset()

    def reset(self) -> None:
        self._left = chunks(*self._matrix.values.shape)

    def next(self, input_data: Callable[..., None]) -> bool:
        if rows := next(self._left, None):
            input_data(data=_capped(self._matrix[rows]), feature_types=_typed(self._matrix)["feature_types"])
        return rows is not None


def _binned(matrix: Matrix, binning: dict[str, Any]) -> xgboost.DMatrix:
    """Finding the bins takes far longer than filling them, so on a large table they come from a sample."""
    if len(matrix) <= 2 * SKETCHED_ROWS:
        return xgboost.QuantileDMatrix(_capped(matrix), **_typed(matrix), **binning)
    # Each column's largest value is among them, so that every level of a category has a bin.
    largest = [
        np.where(column < (MOST_LEVELS if levels else np.inf), column, -np.inf).argmax()
        for column, levels in zip(matrix.values.T, matrix.levels, strict=True)
    ]
    taken = np.append(np.random.default_rng(0).choice(len(matrix), SKETCHED_ROWS, replace=False), largest)
    bins = xgboost.QuantileDMatrix(_capped(matrix[taken]), **_typed(matrix), **binning)
    return xgboost.QuantileDMatrix(_Pieces(matrix), ref=bins, enable_categorical=True, **binning)


def _plain(matrix: Matrix, threads: int) -> xgboost.DMatrix:
    return xgboost.DMatrix(_capped(matrix), base_margin=matrix.offset, nthread=threads, **_typed(matrix))


def _labelled(data: xgboost.DMatrix, examples: Examples, query_sizes: Array | None) -> xgboost.DMatrix:
    weights = examples.weights
    if weights is not None and query_sizes is not None:  # XGBoost weighs whole queries
        weights = np.add.reduceat(weights, np.cumsum(query_sizes) - query_sizes) / query_sizes
    data.set_info(label=examples.labels[:, 0], group=query_sizes, weight=weights, base_margin=examples.matrix.offset)
    return data


def _load(state: State, threads: int) -> xgboost.Booster:
    return xgboost.Booster({"nthread": threads}, model_file=bytearray(state["booster"]))
