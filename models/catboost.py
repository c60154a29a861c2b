"""CatBoost, with any of its native parameters. It is an optional extra."""

import inspect
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from oofstack.competition.arrays import Array
from oofstack.competition.errors import UserError
from oofstack.models import boosting
from oofstack.models.protocol import Examples, Fitting, Matrix, Model, State

if TYPE_CHECKING:
    from optuna import Trial

_LOSSES = {"binary": "Logloss", "multiclass": "MultiClass", "squared": "RMSE", "absolute": "MAE", "ranking": "RMSE"}
_ALIASES = {
    **dict.fromkeys(("n_estimators", "num_boost_round", "num_trees"), "iterations"),
    **{"eta": "learning_rate", "max_depth": "depth", "objective": "loss_function", "random_state": "random_seed"},
}
_FIXED = (
    *("self", "cat_features", "classes_count", "class_names", "thread_count", "use_best_model", "eval_metric"),
    *("allow_writing_files", "train_dir", "save_snapshot", "silent", "verbose", "logging_level", "metric_period"),
    *("early_stopping_rounds", "od_type", "od_wait", "od_pval"),
)
_ABSENT_LOGIT = -15.0


class CatBoost(Model):
    def staged(self, settings: Mapping[str, Any]) -> bool:
        return True

    def scales_target(self, settings: Mapping[str, Any]) -> bool:
        return not {"loss_function", "objective"} & settings.keys()

    def setting_names(self) -> list[str]:
        wrappers = _library().CatBoostClassifier, _library().CatBoostRegressor
        names = {name for wrapper in wrappers for name in inspect.signature(wrapper).parameters}
        return sorted(names.difference(_FIXED) | {"pace"})

    def fit(self, fitting: Fitting) -> State:
        examples, watch = fitting.examples, fitting.watch
        own = {_ALIASES.get(name, name): value for name, value in fitting.settings.items()}
        pace = own.pop("pace", 1.0)
        params = {
            "loss_function": _LOSSES[fitting.objective],
            "iterations": round(boosting.MOST_ROUNDS / pace),
            "learning_rate": min(3 * boosting.starting_rate(fitting) * pace, 1.0),
            "one_hot_max_size": 16,
            "random_seed": fitting.seed,
        } | own
        params |= {"thread_count": fitting.threads, "allow_writing_files": False, "logging_level": "Silent"}
        params["iterations"] = fitting.rounds or params["iterations"]
        classes = np.unique(examples.labels).astype(np.int64) if fitting.objective == "multiclass" else None
        linked = params["loss_function"].startswith(("Poisson", "Tweedie"))
        state: State = {"classes": classes, "outputs": fitting.outputs, "linked": linked}

        # CatBoost refuses a table with nothing to learn from.
        cells = np.nan_to_num(examples.matrix.values, nan=-np.inf)
        if (examples.labels == examples.labels[0]).all() or (cells == cells[0]).all():
            return state | {"constant": fitting.prior()} | ({} if watch is None else {"curve": np.zeros(1)})
        booster = _library().CatBoost(params)
        if watch is None:
            booster.fit(_pool(examples, fitting.threads))
        else:
            # It also refuses to watch a class that it has not seen.
            known = watch if classes is None else watch[np.isin(watch.labels[:, 0], classes)]
            watched = _pool(known if len(known) else examples, fitting.threads)
            booster.fit(
                _pool(examples, fitting.threads), eval_set=watched, early_stopping_rounds=60, use_best_model=False
            )
            state["curve"] = np.array(next(iter(booster.get_evals_result()["validation"].values())))
        return state | {"booster": _save(booster)}

    def truncate(self, state: State, rounds: int) -> State:
        if "constant" in state:
            return state
        booster = _load(state)
        booster.shrink(min(rounds, booster.tree_count_))
        return state | {"booster": _save(booster)}

    def predict(self, state: State, matrix: Matrix, threads: int) -> Array:
        if "constant" in state:
            return np.tile(state["constant"], (len(matrix), 1))
        kind = "Exponent" if state["linked"] else "RawFormulaVal"
        found: Array = _load(state).predict(_frame(matrix), kind, thread_count=threads).reshape(len(matrix), -1)
        if state["classes"] is None:
            return found
        logits = np.full((len(matrix), state["outputs"]), _ABSENT_LOGIT)
        logits[:, state["classes"]] = found
        return logits

    def importance(self, state: State) -> Array | None:
        if "constant" in state:
            return None
        changes: Array = _load(state).get_feature_importance(type="PredictionValuesChange", thread_count=1)
        return np.nan_to_num(changes)

    def space(self, trial: "Trial") -> dict[str, Any]:
        return {
            "depth": trial.suggest_int("depth", 3, 9),
            "l2_leaf_reg": trial.suggest_float("l2_leaf_reg", 0.3, 30, log=True),
            "random_strength": trial.suggest_float("random_strength", 0.05, 10, log=True),
            "rsm": trial.suggest_float("rsm", 0.3, 1),
            "one_hot_max_size": trial.suggest_int("one_hot_max_size", 2, 100, log=True),
        }


def _library() -> Any:
    try:
        import catboost
    except ImportError:
        raise UserError("The catboost family needs CatBoost. Install it with: pip install catboost") from None
    return catboost


def _frame(matrix: Matrix) -> pd.DataFrame:
    """CatBoost takes categories as integers, with no gaps."""
    columns = zip(matrix.values.T, matrix.levels, strict=True)
    typed = [np.nan_to_num(values, nan=-1).astype(np.int32) if levels else values for values, levels in columns]
    return pd.DataFrame(dict(enumerate(typed)))


def _pool(examples: Examples, threads: int) -> Any:
    frame, categorical = _frame(examples.matrix), examples.matrix.categorical
    return _library().Pool(frame, examples.labels[:, 0], categorical, weight=examples.weights, thread_count=threads)


def _save(booster: Any) -> bytes:
    """CatBoost's own format, less the notes that differ between equal fits. The public `save_model` needs a file."""
    notes = booster.get_metadata()
    for name in {"model_guid", "train_finish_time", "training"} & set(notes.keys()):
        del notes[name]
    return bytes(booster._serialize_model())


def _load(state: State) -> Any:
    return _library().CatBoost().load_model(blob=state["booster"])
