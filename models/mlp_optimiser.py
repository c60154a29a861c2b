"""Muon for the hidden layers and Adam for the rest. `torch.optim` is avoided because it is slow to import."""

import torch
from torch import Tensor

from oofstack.models.mlp_network import Weights
from oofstack.models.mlp_plan import Plan

_MOMENTUM = 0.9
_SQUARE_MOMENTUM = 0.99


class Optimiser:
    def __init__(self, weights: Weights, plan: Plan, precision: torch.dtype) -> None:
        self._weights = weights
        self._precision = precision
        self._means = {name: torch.zeros_like(weight) for name, weight in weights.items()}
        self._squares = {name: torch.zeros_like(weight) for name, weight in weights.items()}
        self._steps = 0
        self._rates_and_decays = dict.fromkeys(weights, (plan.learning_rate / 2, 0.0)) | {
            "scales": (plan.embedding_rate, 0.0),
            "waves": (plan.embedding_rate, plan.embedding_decay),
            "levels": (plan.embedding_rate / 2, plan.embedding_decay),
            "first": (plan.learning_rate, plan.weight_decay),
            "layers": (plan.learning_rate, plan.weight_decay),
        }

    @torch.no_grad()
    def step(self, gradients: tuple[Tensor, ...], pace: float) -> None:
        """`pace` is the share of the full learning rates that the schedule allows now."""
        self._steps += 1
        correction = (1 - _SQUARE_MOMENTUM**self._steps) ** 0.5 / (1 - _MOMENTUM**self._steps)
        for (name, weight), gradient in zip(self._weights.items(), gradients, strict=True):
            if not weight.numel():
                continue
            rate, decay = self._rates_and_decays[name]
            rate *= pace
            if decay:
                weight.mul_(1 - rate * decay)
            mean = self._means[name].lerp_(gradient, 1 - _MOMENTUM)
            if name in ("first", "layers"):
                update = orthogonalise(gradient.lerp(mean, _MOMENTUM).flatten(0, -3), self._precision)
                weight.sub_(update.view_as(weight), alpha=rate)
            else:
                square = self._squares[name].lerp_(gradient.square(), 1 - _SQUARE_MOMENTUM)
                weight.addcdiv_(mean, square.sqrt().add_(1e-9), value=-rate * correction)


def orthogonalise(matrices: Tensor, precision: torch.dtype) -> Tensor:
    """Each matrix with its larger singular values brought near one, by three of Muon's Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT.contiguous(), precision).mT
    matrices = (matrices / (torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True) + 1e-12)).to(precision)
    for _ in range(3):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=3.4445)
    return matrices
