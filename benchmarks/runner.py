"""`oofstack train` beside hand-written fold loops with the same settings, as whole processes.

Each side reads the same Parquet files, fits five folds for a fixed number of rounds, predicts the validation and test
rows, and saves its models and predictions. The loop is tried two ways: each fold on all cores in turn, and folds side
by side on one core each.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

ROUNDS = 500
SETTINGS = {
    "lightgbm": {"learning_rate": 0.05, "num_leaves": 63, "min_data_in_leaf": 20, "feature_fraction": 0.5}
    | {"bagging_fraction": 0.8, "bagging_freq": 1, "lambda_l2": 2.0, "bin_construct_sample_cnt": 50_000},
    "xgboost": {"learning_rate": 0.05, "max_depth": 7, "min_child_weight": 2.0, "subsample": 0.8}
    | {"colsample_bytree": 0.6, "reg_lambda": 3.0},
}


def fold_loop(family: str, folder: Path, at_once: int) -> None:
    from sklearn.model_selection import KFold

    library, threads = __import__(family), (os.cpu_count() or 1) // at_once
    train, test = (pd.read_parquet(folder / f"{name}.parquet").drop(columns="id") for name in ("train", "test"))
    labels = train.pop("y").to_numpy()
    rows, test_rows, oof = train.to_numpy(np.float32), test.to_numpy(np.float32), np.empty(len(train))

    def fit_fold(number: int, split: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        fit, valid = split
        if family == "lightgbm":
            params = SETTINGS[family] | {"num_threads": threads, "force_col_wise": True, "verbosity": -1}
            booster = library.train(params, library.Dataset(rows[fit], labels[fit]), ROUNDS)
            oof[valid], answers = (booster.predict(part, num_threads=threads) for part in (rows[valid], test_rows))
        else:
            data = library.QuantileDMatrix(rows[fit], labels[fit], nthread=threads)
            booster = library.train(SETTINGS[family] | {"nthread": threads}, data, ROUNDS)
            oof[valid], answers = (booster.inplace_predict(part) for part in (rows[valid], test_rows))
        booster.save_model(folder / f"model-{number}.ubj")
        return answers

    with ThreadPoolExecutor(at_once) as pool:
        answers = list(pool.map(fit_fold, range(5), KFold(5, shuffle=True, random_state=0).split(rows)))
    np.savez(folder / "predictions.npz", oof=oof, test=answers)


def seconds(*arguments: object) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - started


def main(rows: int) -> None:
    from sklearn.datasets import make_friedman1

    values, labels = make_friedman1(rows * 3 // 2, 30, noise=1.0, random_state=0)
    frame = pd.DataFrame(values).add_prefix("x").assign(id=np.arange(len(labels)), y=labels)
    for family, settings in SETTINGS.items():
        with tempfile.TemporaryDirectory() as scratch:
            data = Path(scratch, "data")
            data.mkdir()
            frame[:rows].to_parquet(data / "train.parquet")
            frame[rows:].drop(columns="y").to_parquet(data / "test.parquet")
            options = [f"--set={name}={value}" for name, value in (settings | {"rounds": ROUNDS}).items()]
            options += ["--data", data, "--workspace", Path(scratch, "workspace"), "--metric=rmse", "--blocks=raw"]
            ours = seconds("-m", "oofstack", "train", family, *options)
            loops = [seconds(__file__, "--loop", family, data, at_once) for at_once in (1, os.cpu_count())]
        print(f"{family}: ours {ours:.1f} s, loops {loops[0]:.1f} and {loops[1]:.1f} s, ratio {ours / min(loops):.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--loop", nargs=3, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.loop:
        fold_loop(given.loop[0], Path(given.loop[1]), int(given.loop[2]))
    else:
        main(given.rows)
