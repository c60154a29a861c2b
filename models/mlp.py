"""A multilayer perceptron with embeddings for numbers and levels."""

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from oofstack.competition.arrays import Array, sample_rows
from oofstack.models.mlp_inputs import encode, fit_encoding
from oofstack.models.mlp_network import Weights, hidden_in_chunks, margins
from oofstack.models.mlp_plan import SETTINGS, make_plan
from oofstack.models.mlp_training import mean_loss, train
from oofstack.models.protocol import Examples, Fitting, Matrix, Model, Objective, State
from oofstack.models.ranges import check_values

if TYPE_CHECKING:
    from optuna import Trial

_WATCHED_ROWS = 10_000
_STEADY_ROWS = 1_000
"""The loss on fewer watched rows is too noisy to cut a pilot short on."""
_PATIENCE = 4


class MLP(Model):
    several_targets = True
    takes_offset = True

    def fit(self, fitting: Fitting) -> State:
        torch.set_num_threads(fitting.threads)
        plan = make_plan(fitting)
        encoding = fit_encoding(fitting.examples.matrix)
        watched_loss = None if fitting.watch is None else _judge(encoding, fitting.watch, fitting.objective)
        may_stop = fitting.watch is not None and len(fitting.watch) >= _STEADY_ROWS
        checkpoints, curve = [], []
        for done, weights in enumerate(train(fitting, plan, encoding), start=1):
            arrays = {name: weight.cpu().numpy() for name, weight in weights.items()}
            if watched_loss:
                checkpoints.append(arrays)
                curve.append(watched_loss(weights))
            if done == fitting.rounds or (may_stop and _overfitting(curve)):
                break
        state = {"encoding": encoding, "weights": arrays}
        return state | {"checkpoints": checkpoints, "curve": np.array(curve)} if curve else state

    def predict(self, state: State, matrix: Matrix, threads: int) -> Array:
        weights, parts = _run(state, matrix, threads)
        return np.vstack([margins(weights, units).mean(dim=0).T.numpy() for units in parts])

    def represent(self, state: State, matrix: Matrix, threads: int) -> Matrix:
        _, parts = _run(state, matrix, threads)
        values = np.ascontiguousarray(np.vstack([units[0].T.float().numpy() for units in parts]))
        return Matrix(values, (0,) * values.shape[1])

    def staged(self, settings: Mapping[str, Any]) -> bool:
        return "epochs" not in settings

    def truncate(self, state: State, rounds: int) -> State:
        weights = state.get("checkpoints", [state["weights"]])[:rounds][-1]
        return {"encoding": state["encoding"], "weights": weights}

    def setting_names(self) -> list[str]:
        return list(SETTINGS)

    def check(self, settings: Mapping[str, Any]) -> None:
        super().check(settings)
        check_values("MLP", settings, SETTINGS)

    def space(self, trial: "Trial") -> dict[str, Any]:
        return {
            "width": trial.suggest_categorical("width", [32, 64, 96, 128]),
            "depth": trial.suggest_int("depth", 2, 4),
            "roughness": trial.suggest_float("roughness", -1, 0.7),
            "learning_rate": trial.suggest_float("learning_rate", 0.01, 0.1, log=True),
            "embedding_rate": trial.suggest_float("embedding_rate", 0.005, 0.1, log=True),
            "weight_decay": trial.suggest_float("weight_decay", 0.02, 1, log=True),
            "embedding_decay": trial.suggest_float("embedding_decay", 0.02, 2, log=True),
            "level_dropout": trial.suggest_float("level_dropout", 0.1, 10, log=True),
            "dropout": trial.suggest_float("dropout", 0, 0.5),
        }


def _judge(encoding: State, watch: Examples, objective: Objective) -> Callable[[Weights], float]:
    watch = watch[sample_rows(len(watch), _WATCHED_ROWS)]
    inputs = encode(encoding, watch.matrix)

    def loss(weights: Weights) -> float:
        parts = [margins(weights, units) for units in hidden_in_chunks(weights, inputs, torch.float32)]
        return float(mean_loss(torch.cat(parts, dim=2).mean(dim=0, keepdim=True), watch, slice(None), objective))

    return loss


def _overfitting(curve: list[float]) -> bool:
    """Whether the last few rounds are all clearly worse than an earlier one."""
    return len(curve) > _PATIENCE and min(curve[-_PATIENCE:]) > 1.003 * min(curve)


def _run(state: State, matrix: Matrix, threads: int) -> tuple[Weights, Iterator[Tensor]]:
    """In float64, so that a row's result does not depend on the rows beside it."""
    torch.set_num_threads(threads)
    weights = {name: torch.tensor(weight, dtype=torch.float64) for name, weight in state["weights"].items()}
    return weights, hidden_in_chunks(weights, encode(state["encoding"], matrix), torch.float64)
