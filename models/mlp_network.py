"""The MLP's weights and its forward pass. Several sub-networks share the embeddings and run as one batch."""

from collections.abc import Callable

import torch
from torch import Tensor

from oofstack.models.mlp_inputs import GRID, Inputs
from oofstack.models.mlp_plan import Plan

Weights = dict[str, Tensor]


def initial_weights(
    plan: Plan, numeric: int, categorical: int, slots: int, outputs: int, random: torch.Generator
) -> Weights:
    def normal(scale: float, *shape: int) -> Tensor:
        return scale * torch.randn(shape, generator=random)

    weights = {
        "scales": torch.ones(numeric),
        "waves": normal(plan.wave_start, plan.numeric_embedding, numeric, plan.frequencies + 1),
        "levels": normal(plan.level_start, plan.level_embedding, slots),
    }
    inputs = numeric * (1 + plan.numeric_embedding) + categorical * plan.level_embedding
    weights["first"] = normal(plan.gain * max(inputs, 1) ** -0.5, plan.networks, plan.width, inputs)
    weights["layers"] = normal(plan.gain * plan.width**-0.5, plan.depth - 1, plan.networks, plan.width, plan.width)
    weights["biases"] = normal(0.1, plan.depth, plan.networks, plan.width, 1)
    weights["head"] = torch.zeros(plan.networks, outputs, plan.width)
    weights["head_bias"] = torch.zeros(plan.networks, outputs, 1)
    return weights


def embed(weights: Weights, basis: Tensor, inputs: Inputs) -> Tensor:
    """(feature, row).

    A number's periodic embedding is worked out once for each place on its column's grid and then looked up, which
    costs far less than a cosine for each row and frequency.
    """
    numbers, places, slots = (torch.from_numpy(part).T for part in inputs)
    places = places + (GRID + 1) * torch.arange(len(places))[:, None]
    tables = (weights["waves"] @ basis).flatten(1), weights["levels"]
    parts = [numbers * weights["scales"][:, None]]
    for table, positions in zip(tables, (places, slots), strict=True):
        found = table.gather(1, positions.flatten().long().expand(len(table), -1))
        parts.append(found.view(len(table) * len(positions), numbers.shape[1]))
    return torch.cat(parts)


def hidden(weights: Weights, features: Tensor, drop: Callable[[Tensor], Tensor] | None = None) -> Tensor:
    """(network, unit, row): the last hidden layer, computed in the precision of `features`."""
    values = features.expand(len(weights["head"]), -1, -1)
    first, layers, biases = (weights[name].to(values.dtype) for name in ("first", "layers", "biases"))
    for matrix, bias in zip((first, *layers), biases, strict=True):
        values = ACT[0](torch.baddbmm(bias, matrix, values))
        if drop:
            values = drop(values)
    return values


ACT = [torch.nn.functional.silu]


def margins(weights: Weights, units: Tensor) -> Tensor:
    """(network, output, row)."""
    return torch.baddbmm(weights["head_bias"], weights["head"], units.to(weights["head"].dtype))
