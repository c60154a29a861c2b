"""A multilayer perceptron with embeddings for numbers and levels."""

from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from oofstack.competition.arrays import Array
from oofstack.models.mlp_inputs import Inputs, encode, fit_encoding, wave_basis
from oofstack.models.mlp_network import Weights, embed, hidden, margins
from oofstack.models.mlp_plan import Plan, make_plan
from oofstack.models.mlp_training import mean_loss, train
from oofstack.models.protocol import Fitting, Matrix, Model, State
from oofstack.models.scaling import chunks, sample_rows

if TYPE_CHECKING:
    from optuna import Trial

_WATCHED_ROWS = 10_000


class MLP(Model):
    several_targets = True
    takes_offset = True

    def fit(self, fitting: Fitting) -> State:
        torch.set_num_threads(fitting.threads)
        plan = make_plan(fitting)
        encoding = fit_encoding(fitting.examples.matrix)
        basis = torch.from_numpy(wave_basis(plan.frequencies, plan.roughness))
        inputs = encode(encoding, fitting.examples.matrix)
        watch = fitting.watch and fitting.watch[sample_rows(len(fitting.watch), _WATCHED_ROWS)]
        watched = watch and encode(encoding, watch.matrix)
        checkpoints, curve = [], []
        for weights in train(fitting, plan, inputs, encoding["kept"], basis):
            checkpoints.append({name: weight.numpy() for name, weight in weights.items()})
            if watch and watched:
                predicted = torch.cat([margins(weights, units) for units in _units(weights, basis, watched)], dim=2)
                curve.append(float(mean_loss(predicted.mean(0, keepdim=True), watch, slice(None), fitting.objective)))
            if len(checkpoints) == fitting.rounds:
                break
        state = {"encoding": encoding, "basis": basis.numpy(), "weights": checkpoints[-1]}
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
        return {"encoding": state["encoding"], "basis": state["basis"], "weights": weights}

    def setting_names(self) -> list[str]:
        return [field.name for field in fields(Plan)]

    def space(self, trial: "Trial") -> dict[str, Any]:
        return {
            "width": trial.suggest_categorical("width", [64, 128, 192, 256]),
            "depth": trial.suggest_int("depth", 2, 4),
            "roughness": trial.suggest_float("roughness", -1, 0.7),
            "learning_rate": trial.suggest_float("learning_rate", 0.005, 0.08, log=True),
            "embedding_rate": trial.suggest_float("embedding_rate", 0.003, 0.1, log=True),
            "weight_decay": trial.suggest_float("weight_decay", 0.02, 1, log=True),
            "dropout": trial.suggest_float("dropout", 0, 0.4),
        }


def _run(state: State, matrix: Matrix, threads: int) -> tuple[Weights, Iterator[Tensor]]:
    """In float64, so that a row's result does not depend on the rows beside it."""
    torch.set_num_threads(threads)
    weights = {name: torch.tensor(weight, dtype=torch.float64) for name, weight in state["weights"].items()}
    basis = torch.tensor(state["basis"], dtype=torch.float64)
    return weights, _units(weights, basis, encode(state["encoding"], matrix))


def _units(weights: Weights, basis: Tensor, inputs: Inputs) -> Iterator[Tensor]:
    networks, width, features = weights["first"].shape
    for rows in chunks(len(inputs.numbers), 8 * (networks * width + features)):
        yield hidden(weights, embed(weights, basis, Inputs(*(part[rows] for part in inputs))))
