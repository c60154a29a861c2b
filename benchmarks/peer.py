"""One peer on one task, in the peers' own environment.

python benchmarks/peer.py PEER SECONDS TASK_FOLDER SUBMISSION_FILE
"""

import os
import sys
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from task_folder import Task

CORES = os.cpu_count()


def autogluon(preset: str, task: Task, seconds: float) -> np.ndarray:
    if find_spec("ray"):
        raise SystemExit("Uninstall Ray from the peers' environment: this benchmark fits folds in sequence.")
    from autogluon.tabular import TabularPredictor

    train, labels, test = task.frames(dates_as_numbers=False)
    metric = {"auc": "roc_auc", "logloss": "log_loss"}.get(task.spec["metric"], "root_mean_squared_error")
    with tempfile.TemporaryDirectory() as folder:
        predictor = TabularPredictor("y", task.spec["task"], metric, f"{folder}/models", verbosity=0).fit(
            train.assign(y=labels),
            presets=preset,
            time_limit=seconds,
            num_cpus=CORES,
            ag_args_ensemble={"fold_fitting_strategy": "sequential_local"},
            ds_args={"memory_safe_fits": False},
        )
        if task.spec["task"] == "regression":
            return predictor.predict(test).to_numpy()
        return predictor.predict_proba(test).sort_index(axis=1).to_numpy()


def flaml(task: Task, seconds: float) -> np.ndarray:
    from flaml import AutoML

    train, labels, test = task.frames(dates_as_numbers=False)
    regression, model = task.spec["task"] == "regression", AutoML()
    metric = {"auc": "roc_auc", "logloss": "log_loss"}.get(task.spec["metric"], "rmse")
    kind = "regression" if regression else "classification"
    model.fit(train, labels, task=kind, metric=metric, time_budget=seconds, n_jobs=CORES, seed=0, verbose=0)
    return model.predict(test) if regression else model.predict_proba(test)


def lightgbm(task: Task, seconds: float) -> np.ndarray:
    """The script that competitors start from: five folds, each stopped on its validation rows."""
    import lightgbm
    from sklearn.model_selection import KFold, StratifiedKFold

    train, labels, test = task.frames(dates_as_numbers=True)
    regression = task.spec["task"] == "regression"
    per_fold = []
    for fit, valid in (KFold if regression else StratifiedKFold)(5, shuffle=True, random_state=0).split(train, labels):
        kind = lightgbm.LGBMRegressor if regression else lightgbm.LGBMClassifier
        model = kind(n_estimators=3000, learning_rate=0.05, colsample_bytree=0.7, n_jobs=CORES, verbose=-1)
        watch = {"eval_set": [(train.iloc[valid], labels.iloc[valid])]}
        model.fit(train.iloc[fit], labels.iloc[fit], **watch, callbacks=[lightgbm.early_stopping(100, verbose=False)])
        per_fold.append(model.predict(test) if regression else model.predict_proba(test))
    return np.mean(per_fold, axis=0)


def realmlp(task: Task, seconds: float) -> np.ndarray:
    """pytabkit's RealMLP_TD, with the two changes that its authors advise for AUC and log loss."""
    from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

    train, labels, test = task.frames(dates_as_numbers=True)
    medians = train.median(numeric_only=True)  # it refuses missing numbers
    train, test = train.fillna(medians), test.fillna(medians)
    options = {"device": "cpu", "n_threads": CORES, "random_state": 0}
    if task.spec["task"] == "regression":
        return RealMLP_TD_Regressor(**options).fit(train, labels).predict(test)
    model = RealMLP_TD_Classifier(val_metric_name="cross_entropy", use_ls=False, **options)
    return model.fit(train, labels).predict_proba(test)


PEERS = {
    "autogluon": partial(autogluon, "best_quality"),
    "autogluon_v150": partial(autogluon, "best_quality_v150"),
    "flaml": flaml,
    "lightgbm": lightgbm,
    "realmlp": realmlp,
}

if __name__ == "__main__":
    name, limit, folder, destination = sys.argv[1:]
    chosen = Task(Path(folder))
    chosen.submit(PEERS[name](chosen, float(limit)), Path(destination))
