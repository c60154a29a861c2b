"""LightGBM, with any of its native parameters."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

import lightgbm
import numpy as np

from oofstack.competition.arrays import Array
from oofstack.models import boosting
from oofstack.models.protocol import Examples, Fitting, Matrix, Model, State

if TYPE_CHECKING:
    from optuna import Trial

OBJECTIVES = {
    "binary": "binary",
    "multiclass": "multiclass",
    "squared": "l2",
    "absolute": "l1",
    "ranking": "lambdarank",
}
BINNING = (
    *("max_bin", "max_bin_by_feature", "min_data_in_bin", "bin_construct_sample_cnt", "forcedbins_filename"),
    *("linear_tree", "use_missing", "zero_as_missing", "enable_bundle", "is_enable_sparse", "device_type"),
)
TREES_AT_ONCE = 48
WIDE_COLUMNS = 500
"""Beyond these, most of a fit's time goes to searching the bins, and so there are fewer."""


@cache
def _main_names() -> dict[str, str]:
    aliases = lightgbm.basic._ConfigAliases._get_all_param_aliases()
    return {alias: name for name, names in aliases.items() for alias in names}


@cache
def _built_for_cuda() -> bool:
    """The published wheels are not, and only an attempt tells."""
    params, values = {"device_type": "cuda", "verbosity": -1}, np.arange(100.0)
    try:
        lightgbm.train(params, lightgbm.Dataset(values[:, None], values, params=params), 1)
    except lightgbm.basic.LightGBMError:
        return False
    return True


class LightGBM(Model):
    takes_offset = True

    def staged(self, settings: Mapping[str, Any]) -> bool:
        return True

    def scales_target(self, settings: Mapping[str, Any]) -> bool:
        return "objective" not in map(_main_names().get, settings)

    def setting_names(self) -> list[str]:
        return [*_main_names(), "pace"]

    def fit(self, fitting: Fitting) -> State:
        own = {_main_names().get(name, name): value for name, value in fitting.settings.items()}
        pace, most_rounds, stage = boosting.schedule(fitting, own, "num_iterations")
        params: dict[str, Any] = _defaults(fitting, pace) | own | {"num_threads": fitting.threads, "metric": "None"}
        objective = params["objective"] if callable(params["objective"]) else None
        if objective:
            params["objective"] = "none"
        examples, sizes = boosting.by_query(fitting.examples)
        binning = {name: params[name] for name in BINNING if name in params}
        binning |= {"verbosity": -1, "feature_pre_filter": False, "data_random_seed": 1, "num_threads": fitting.threads}
        data = boosting.binned_once(examples, binning, lambda: _dataset(examples.matrix, binning))
        booster = lightgbm.Booster(params | binning, _labelled(data, examples, sizes))
        if fitting.watch is not None:
            watch, sizes = boosting.by_query(fitting.watch)
            fitting = replace(fitting, watch=watch)
            booster.add_valid(_labelled(_dataset(watch.matrix, binning, reference=data), watch, sizes), "watch")

        trees: list[int] = []  # how many there are after each round, since a round that finds no split adds none

        def step(round_: int) -> None:
            if round_ and round_ % stage == 0:
                booster.reset_parameter({"learning_rate": boosting.rate_at(round_, params["learning_rate"], stage)})
            booster.update(fobj=objective and (lambda margins, _: objective(examples.labels[:, 0], margins)))
            trees.append(booster.current_iteration())

        state = boosting.boost(fitting, most_rounds, step, lambda: _watched(booster), margins=objective is not None)
        # Only a native regression objective, such as Poisson's, needs its own link undone.
        linked = not objective and "objective" in own and fitting.objective in ("squared", "absolute")
        saved = {"booster": booster.model_to_string().encode(), "leaves": params["num_leaves"], "linked": linked}
        return {**state, **saved, "trees": np.array(trees)}

    def truncate(self, state: State, rounds: int) -> State:
        trees = state["trees"][:rounds]
        return {**state, "booster": _load(state).model_to_string(num_iteration=int(trees[-1])).encode(), "trees": trees}

    def predict(self, state: State, matrix: Matrix, threads: int) -> Array:
        booster = _load(state)
        if state["linked"] or b"\naverage_output\n" in state["booster"][:1000]:
            return np.asarray(booster.predict(matrix.values, raw_score=False, num_threads=threads))
        # LightGBM takes each row through every tree. A few trees at a time stay in the processor's cache.
        stride = max(TREES_AT_ONCE // booster.num_model_per_iteration(), 1)
        return np.asarray(
            sum(
                np.asarray(booster.predict(matrix.values, start, stride, raw_score=True, num_threads=threads))
                for start in range(0, max(booster.current_iteration(), 1), stride)
            )
        )

    def represent(self, state: State, matrix: Matrix, threads: int) -> Matrix:
        leaves = _load(state).predict(matrix.values, num_iteration=200, pred_leaf=True, num_threads=threads)
        return boosting.leaves_as_matrix(np.asarray(leaves), state["leaves"])

    def contributions(self, state: State, matrix: Matrix) -> Array | None:
        if b"\nis_linear=1\n" in state["booster"]:  # LightGBM has none for trees with linear leaves
            return None
        parts = _load(state).predict(matrix.values, pred_contrib=True, num_threads=1)
        return np.asarray(parts).reshape(len(matrix), -1, len(matrix.levels) + 1)

    def importance(self, state: State) -> Array:
        return _load(state).feature_importance("gain")

    def space(self, trial: "Trial") -> dict[str, Any]:
        return {
            "num_leaves": trial.suggest_int("num_leaves", 4, 200, log=True),
            "min_data_in_leaf": trial.suggest_int("min_data_in_leaf", 2, 100, log=True),
            "feature_fraction": trial.suggest_float("feature_fraction", 0.2, 1.0),
            "bagging_fraction": trial.suggest_float("bagging_fraction", 0.6, 1.0),
            "lambda_l2": trial.suggest_float("lambda_l2", 0.01, 50.0, log=True),
            "cat_smooth": trial.suggest_float("cat_smooth", 1.0, 100.0, log=True),
            "extra_trees": trial.suggest_categorical("extra_trees", [False, True]),
        }


def _defaults(fitting: Fitting, pace: float) -> dict[str, Any]:
    rows = len(fitting.examples)
    params = {
        "objective": OBJECTIVES[fitting.objective],
        "num_class": fitting.outputs,
        "learning_rate": boosting.starting_rate(fitting) * pace,
        "num_leaves": int(np.clip(rows**0.5 / 4, 8, 127)),
        "min_data_in_leaf": int(np.clip(rows / 100, 1, 20)),
        "feature_fraction": 0.5 if len(fitting.examples.matrix.levels) > 4 else 1.0,
        "bagging_fraction": 0.8 if rows > 50 else 1.0,
        "bagging_freq": 1,
        "lambda_l2": 2.0,
        "cat_smooth": 20.0,
        "min_data_per_group": int(np.clip(rows / 100, 2, 100)),
        "max_cat_to_onehot": 8,
        "bin_construct_sample_cnt": 50_000,
        "seed": fitting.seed,
        "deterministic": True,
        "force_col_wise": True,
        "verbosity": -1,
    }
    if len(fitting.examples.matrix.levels) > WIDE_COLUMNS:
        params["max_bin"] = 63
    if fitting.device == "cuda" and _built_for_cuda():
        params["device_type"] = "cuda"
    if fitting.objective == "ranking":
        params["label_gain"] = list(range(int(fitting.examples.labels.max()) + 32))
    return params


def _dataset(matrix: Matrix, params: dict[str, Any], reference: lightgbm.Dataset | None = None) -> lightgbm.Dataset:
    labels = np.zeros(len(matrix))
    return lightgbm.Dataset(
        matrix.values, labels, reference, categorical_feature=matrix.categorical, params=params
    ).construct()


def _labelled(data: lightgbm.Dataset, examples: Examples, query_sizes: Array | None) -> lightgbm.Dataset:
    """Sets every field, so that nothing is left of the last fit on these bins."""
    offset = None if examples.matrix.offset is None else examples.matrix.offset.ravel(order="F")
    fields = {"label": examples.labels[:, 0], "weight": examples.weights, "init_score": offset}
    for name, values in (fields | {"group": query_sizes}).items():
        data.set_field(name, values)
    return data


def _watched(booster: lightgbm.Booster) -> Array:
    """The booster keeps its watched rows' outputs up to date, but shows them only to a metric."""
    shown: list[Array] = []

    def note(outputs: Array, _: lightgbm.Dataset) -> list[tuple[str, float, bool]]:
        shown.append(outputs)
        return []

    booster.eval_valid(note)
    return shown[0]


def _load(state: State) -> lightgbm.Booster:
    return lightgbm.Booster(model_str=state["booster"].decode())
