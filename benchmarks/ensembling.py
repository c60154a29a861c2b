"""Greedy selection against AutoGluon's, and the cost of the whole ensemble stage, on simulated members.

    python benchmarks/ensembling.py [--peer-python PYTHON] [--rows 500000] [--members 100] [--steps 25]
                                    [--metrics rmse logloss auc]

Both sides get one thread, the same predictions and the same number of steps, and are timed in CPU seconds. Ours
includes taking logits. Errors are measured on as many fresh rows. The whole stage is the diversity check and the
default procedure with its cross-fitted score. Its peak memory includes the predictions.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from joblib.externals.loky import ProcessPoolExecutor

from oofstack.competition.arrays import Array
from oofstack.competition.folds import Fold, FoldPlan, Scheme
from oofstack.competition.losses import from_margins
from oofstack.competition.metrics import find_metric
from oofstack.competition.predictions import Predictions
from oofstack.competition.truth import Truth
from oofstack.ensembles.blends import Blend
from oofstack.ensembles.diversity import diagnose
from oofstack.ensembles.pool import Sample
from oofstack.ensembles.procedure import build_ensemble
from oofstack.ensembles.quadratic import Objective
from oofstack.ensembles.space import Space
from oofstack.ensembles.weights import fit_weights, greedy_weights

PEER = Path(__file__).parent / "peer_selection.py"
METRICS = ("rmse", "logloss", "auc")
FAMILIES = 8


def simulate(metric: str, rows: int, members: int, seed: int) -> tuple[Truth, dict[str, Array]]:
    """Members (row, 1) that see the signal through their family's noise and their own. `seed` draws only the rows."""
    generator = np.random.default_rng(seed)
    signal = 1.5 * generator.normal(size=(rows, 1))
    if metric == "rmse":
        truth = Truth("regression", signal + generator.normal(size=signal.shape))
    else:
        truth = Truth("binary", (signal + generator.logistic(size=signal.shape) > 0).astype(float), classes=("0", "1"))
    shared = generator.normal(size=(FAMILIES, rows, 1))

    def outputs() -> Iterator[Array]:
        for index, own in enumerate(np.random.default_rng(0).uniform(0.2, 0.8, members)):
            family = 0.3 + 0.05 * (index % FAMILIES)
            seen = signal + family * shared[index % FAMILIES] + own * generator.normal(size=signal.shape)
            yield from_margins(truth, seen * 2.25 / (2.25 + family**2 + own**2))  # shrunk, as a fitted model is

    return truth, {f"m{index}": values for index, values in enumerate(outputs())}


def select(aligned: Array, truth: Truth, space: Space, steps: int) -> Array:
    """Our greedy weights from the (member, row) array that AutoGluon is given."""
    margins = aligned[:, None, :]
    if truth.probabilistic:
        margins = np.stack([space.margins(own[:, None]).astype(np.float32) for own in aligned])
    rows, names = np.arange(len(truth)), tuple(map(str, range(len(aligned))))
    sample = Sample(names, margins, truth, space, None, rows, [Fold("all", 0, rows[:0], rows)], np.zeros((1, 1), bool))
    return fit_weights(Objective(sample), 0.0, partial(greedy_weights, sample, seed=0, steps=steps))[0]


def ours(name: str, options: argparse.Namespace, folder: Path) -> dict[str, Any]:
    metric = find_metric(name)
    truth, values = simulate(name, options.rows, options.members, seed=1)
    splits = Scheme().split(np.arange(options.rows), 5, seed=0)
    plan = FoldPlan(options.rows, tuple(Fold(str(index), 0, *split) for index, split in enumerate(splits)))
    members = {member: Predictions(own[None], None, truth.outputs, "", plan.key) for member, own in values.items()}

    started = time.process_time()
    diagnose(members, truth, plan, metric)
    outcome = build_ensemble(members, truth, plan, metric)
    stage_seconds = time.process_time() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)

    aligned = np.stack([own[:, 0] for own in values.values()])
    space = outcome.ensemble.space
    started = time.process_time()
    weights = select(aligned, truth, space, options.steps)
    greedy_seconds = time.process_time() - started

    if options.peer_python:
        np.save(folder / "members.npy", aligned)
        np.save(folder / "labels.npy", truth.labels[:, 0])
    truth, fresh = simulate(name, options.rows, options.members, seed=2)
    greedy = Blend(dict(zip(members, weights, strict=True))).apply(space, fresh)
    return {
        "greedy s": f"{greedy_seconds:.3f}",
        "greedy error": f"{metric.error(metric.score(truth, greedy)):.6f}",
        "stage s": f"{stage_seconds:.1f}",
        "stage GB": f"{peak / 1e9:.2f}",
        "stage error": f"{metric.error(metric.score(truth, outcome.ensemble.answers(fresh))):.6f}",
    }


def theirs(name: str, options: argparse.Namespace, folder: Path, our_seconds: float) -> dict[str, Any]:
    command = [options.peer_python, str(PEER), str(folder), name, str(options.steps)]
    result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    metric, (truth, fresh) = find_metric(name), simulate(name, options.rows, options.members, seed=2)
    blend = sum(weight * own for weight, own in zip(result["weights"], fresh.values(), strict=True))
    return {
        "AutoGluon s": f"{result['seconds']:.1f}",
        "AutoGluon error": f"{metric.error(metric.score(truth, blend)):.6f}",
        "speed-up": f"{result['seconds'] / our_seconds:.0f}x",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--peer-python", help="a Python that has autogluon.core; without it only our side runs")
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--members", type=int, default=100)
    parser.add_argument("--steps", type=int, default=25)
    parser.add_argument("--metrics", nargs="+", choices=METRICS, default=METRICS)
    options = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    for index, name in enumerate(options.metrics):
        with tempfile.TemporaryDirectory() as folder:
            with ProcessPoolExecutor(1) as fresh_process:  # so that the peak memory is this metric's alone
                row = {"metric": name, "steps": str(options.steps)} | fresh_process.submit(
                    ours, name, options, Path(folder)
                ).result()
            if options.peer_python:
                row |= theirs(name, options, Path(folder), float(row["greedy s"]))
        if index == 0:
            print("| " + " | ".join(row) + " |\n" + "|---" * len(row) + "|")
        print("| " + " | ".join(row.values()) + " |", flush=True)


if __name__ == "__main__":
    main()
