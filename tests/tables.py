"""Generated competitions for tests that go through the whole pipeline."""

from pathlib import Path

import numpy as np
import pandas as pd

from oofstack import Competition

QUICK = ["linear", "lightgbm"]
"""The families that most tests train."""


def numbers(rows, seed=0, columns=4):
    """An id, standard normal columns x0, x1, ... and a category, with no target."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, columns))).add_prefix("x")
    return frame.assign(id=np.arange(rows), kind=random.choice(list("abcd"), rows))


def regression(rows, seed=0, noise=0.5):
    frame = numbers(rows, seed)
    signal = frame.x0 + frame.x1 * frame.x2 + (frame.kind == "a")
    return frame.assign(y=signal + np.random.default_rng(seed + 1).normal(0, noise, rows))


def write(folder, train, test=None, sample=None):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for name, frame in {"train": train, "test": test, "sample_submission": sample}.items():
        if frame is not None:
            frame.to_csv(folder / f"{name}.csv", index=False)
    return folder


def competition(tmp_path, frame, *, test_rows=100, target="y", **settings):
    """On files, with the frame's last rows as the test rows."""
    cut = len(frame) - test_rows
    data = write(tmp_path / "data", frame[:cut], frame[cut:].drop(columns=target) if test_rows else None)
    settings = {"models": QUICK, "metric": "rmse", "folds": 3} | settings
    return Competition(data, workspace=tmp_path / "workspace", target=target, quiet=True, **settings)


def submitted(comp):
    return pd.read_csv(comp.workspace / "submission.csv")


def member(result, name):
    return next(one for one in result["members"] if one["name"] == name)
