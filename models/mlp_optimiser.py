"""Muon for the hidden layers and Adam for the rest. `torch.optim` is avoided for the second that it takes to import."""

import torch
from torch import Tensor

from oofstack.models.mlp_network import Weights
from oofstack.models.mlp_plan import Plan


class Optimiser:
    def __init__(self, weights: Weights, plan: Plan, precision: torch.dtype) -> None:
        self.weights, self.plan, self.precision = weights, plan, precision
        self.means = {name: torch.zeros_like(weight) for name, weight in weights.items()}
        self.squares = {name: torch.zeros_like(weight) for name, weight in weights.items()}
        self.steps = 0

    @torch.no_grad()
    def step(self, gradients: tuple[Tensor, ...], pace: float) -> None:
        self.steps += 1
        plan = self.plan
        for (name, weight), gradient in zip(self.weights.items(), gradients, strict=True):
            if not weight.numel():
                continue
            mean = self.means[name].lerp_(gradient, 1 - plan.momentum)
            if name in ("first", "layers"):
                rate = pace * plan.learning_rate
                update = _orthogonalise(gradient.lerp(mean, plan.momentum).flatten(0, -3), self.precision).view_as(
                    weight
                )
                weight.mul_(1 - rate * plan.weight_decay).sub_(update, alpha=rate)
                continue
            rate = pace * (plan.embedding_rate if name in ("waves", "levels", "scales") else plan.head_rate)
            square = self.squares[name].mul_(0.99).addcmul_(gradient, gradient, value=0.01)
            correction = (1 - 0.99**self.steps) ** 0.5 / (1 - plan.momentum**self.steps)
            if name in ("waves", "levels"):
                weight.mul_(1 - rate * plan.embedding_decay)
            weight.addcdiv_(mean, square.sqrt().add_(1e-9), value=-rate * correction)


def _orthogonalise(matrices: Tensor, precision: torch.dtype) -> Tensor:
    """Each matrix with its larger singular values brought near one, by three Newton-Schulz steps."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise(matrices.mT.contiguous(), precision).mT
    matrices = (matrices / (torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True) + 1e-12)).to(precision)
    for _ in range(3):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=3.4445)
    return matrices
