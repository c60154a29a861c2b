"""The MLP's weights and its forward pass. Several networks share the embeddings and run as one batch."""

from collections.abc import Iterator

import torch
from torch import Tensor

from oofstack.models.mlp_inputs import GRID, Inputs
from oofstack.models.mlp_plan import Plan
from oofstack.models.protocol import Matrix
from oofstack.models.scaling import chunks

Weights = dict[str, Tensor]


def initial_weights(
    plan: Plan, matrix: Matrix, slots: int, waves: int, outputs: int, random: torch.Generator
) -> Weights:
    def normal(scale: float, *shape: int) -> Tensor:
        return scale * torch.randn(shape, generator=random)

    numeric, features = len(matrix.numeric), plan.features(matrix)
    return {
        "scales": torch.ones(numeric),
        "waves": normal(0.1, plan.numeric_embedding, numeric, waves),
        "levels": normal(0.25, plan.level_embedding, slots),
        "first": normal(max(features, 1) ** -0.5, plan.networks, plan.width, features),
        "layers": normal(plan.width**-0.5, plan.depth - 1, plan.networks, plan.width, plan.width),
        "biases": normal(0.1, plan.depth, plan.networks, plan.width, 1),
        "head": torch.zeros(plan.networks, outputs, plan.width),
        "head_bias": torch.zeros(plan.networks, outputs, 1),
    }


def tabulate(weights: Weights, amplitudes: Tensor, basis: Tensor) -> Weights:
    """The weights with each column's periodic embedding worked out for every place on its grid.

    Looking a row up in that table costs far less than a cosine for each row and frequency.
    """
    table = ((weights["waves"] * amplitudes) @ basis).flatten(1)
    return {name: weight for name, weight in weights.items() if name != "waves"} | {"places": table}


def hidden(weights: Weights, inputs: Inputs, precision: torch.dtype) -> Tensor:
    """(network, unit, row): the last hidden layer, from tabulated weights."""
    device = weights["head"].device
    numbers, places, slots = (torch.from_numpy(part).to(device).T for part in inputs)
    places = places + (GRID + 1) * torch.arange(len(places), device=device)[:, None]
    parts = [numbers * weights["scales"][:, None]]
    for table, positions in ((weights["places"], places), (weights["levels"], slots)):
        found = table.gather(1, positions.flatten().long().expand(len(table), -1))
        parts.append(found.view(len(table) * len(positions), numbers.shape[1]))

    first, layers, biases = (weights[name].to(precision) for name in ("first", "layers", "biases"))
    # Every network reads the same features, so their first layers are one product.
    units = torch.addmm(biases[0].flatten(0, 1), first.flatten(0, 1), torch.cat(parts).to(precision))
    units = units.relu_().unflatten(0, first.shape[:2])
    for matrix, bias in zip(layers, biases[1:], strict=True):
        units = torch.baddbmm(bias, matrix, units).relu_()
    return units


def hidden_in_chunks(weights: Weights, inputs: Inputs, precision: torch.dtype) -> Iterator[Tensor]:
    networks, width, features = weights["first"].shape
    for rows in chunks(len(inputs.numbers), 8 * (networks * width + features)):
        yield hidden(weights, Inputs(*(part[rows] for part in inputs)), precision)


def margins(weights: Weights, units: Tensor) -> Tensor:
    """(network, output, row), in the precision of the weights."""
    return torch.baddbmm(weights["head_bias"], weights["head"], units.to(weights["head"].dtype))
