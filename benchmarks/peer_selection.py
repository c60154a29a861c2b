"""AutoGluon's greedy `EnsembleSelection` on stored predictions. Runs in the peers' environment.

    python peer_selection.py FOLDER METRIC STEPS

Reads members.npy (member, row) and labels.npy. Prints its seconds and weights as JSON.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
from autogluon.core.metrics import get_metric
from autogluon.core.models.greedy_ensemble.ensemble_selection import EnsembleSelection

METRICS = {"rmse": "root_mean_squared_error", "logloss": "log_loss", "auc": "roc_auc"}


def main(folder: Path, metric: str, steps: int) -> None:
    members, labels = np.load(folder / "members.npy"), np.load(folder / "labels.npy")
    problem = "regression" if metric == "rmse" else "binary"
    labels = labels if problem == "regression" else labels.astype(np.int64)
    selection = EnsembleSelection(steps, problem, get_metric(METRICS[metric], problem))
    started = time.process_time()
    selection.fit(list(members), labels)
    print(json.dumps({"seconds": time.process_time() - started, "weights": selection.weights_.tolist()}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
