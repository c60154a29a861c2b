"""The MLP's training loop: a short fixed schedule, with a running average of the weights kept at checkpoints."""

from collections.abc import Callable, Iterator
from math import ceil

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from oofstack.competition.arrays import Array
from oofstack.models.mlp_inputs import Inputs
from oofstack.models.mlp_network import Weights, embed, hidden, initial_weights, margins
from oofstack.models.mlp_optimiser import Optimiser
from oofstack.models.mlp_plan import Plan
from oofstack.models.protocol import Examples, Fitting, Objective

CHECKPOINTS = 10


def train(fitting: Fitting, plan: Plan, inputs: Inputs, kept: Array, basis: Tensor) -> Iterator[Weights]:
    """The averaged weights at each checkpoint."""
    examples = fitting.examples
    random = torch.Generator().manual_seed(fitting.seed)
    slots = int((kept + 1).sum())
    weights = initial_weights(plan, inputs.numbers.shape[1], len(kept), slots, fitting.outputs, random)
    weights["head_bias"] += torch.from_numpy(_constant(fitting)).float()[:, None]
    average = {name: weight.clone() for name, weight in weights.items()}
    leaves = [weight.requires_grad_() for weight in weights.values()]
    precision = torch.bfloat16 if plan.half else torch.float32
    optimiser = Optimiser(weights, plan, precision)

    size = min(plan.batch_size, len(examples))
    stage = ceil(plan.epochs * len(examples) / size / CHECKPOINTS)
    steps = stage * CHECKPOINTS
    drop = _dropout(plan, size, precision, random)
    forget = _level_dropout(plan, inputs.slots, kept, random)
    for step, rows in zip(range(1, steps + 1), _batches(len(examples), size, random), strict=False):
        batch = Inputs(inputs.numbers[rows], inputs.places[rows], forget(inputs.slots[rows]))
        units = hidden(weights, embed(weights, basis, batch).to(precision), drop)
        loss = mean_loss(margins(weights, units), examples, rows, fitting.objective)
        pace = min(step / (0.05 * steps), (steps + 1 - step) / (0.7 * steps), 1)
        optimiser.step(torch.autograd.grad(loss, leaves), pace)
        if step % 4 == 0 or step % stage == 0:
            for name, weight in weights.items():
                average[name].lerp_(weight.detach(), min(1, 4 / (3 * plan.average * step)))
        if step % stage == 0:
            yield {name: weight.clone() for name, weight in average.items()}


def mean_loss(predicted: Tensor, examples: Examples, rows: Array | slice, objective: Objective) -> Tensor:
    """Of (network, output, row) margins: each network answers for itself."""
    if examples.matrix.offset is not None:
        predicted = predicted + torch.tensor(examples.matrix.offset[rows].T, dtype=predicted.dtype)
    labels = torch.tensor(examples.labels[rows].T, dtype=predicted.dtype).expand(len(predicted), -1, -1)
    if objective == "multiclass":
        losses = -predicted.log_softmax(dim=1).gather(1, labels.long())
    elif objective == "binary":
        losses = functional.binary_cross_entropy_with_logits(predicted, labels, reduction="none")
    elif objective == "absolute":
        losses = (predicted - labels).abs()
    else:
        losses = functional.mse_loss(predicted, labels, reduction="none")
    if examples.weights is not None:
        losses = losses * torch.tensor(examples.weights[rows], dtype=predicted.dtype)
    return losses.mean()


def _constant(fitting: Fitting) -> Array:
    """(output,): the margins to start from, so that no steps are spent on learning the prior."""
    examples = fitting.examples
    weights = np.ones(len(examples)) if examples.weights is None else examples.weights
    if examples.matrix.offset is not None or fitting.objective not in ("binary", "multiclass"):
        return np.zeros(fitting.outputs)
    if fitting.objective == "multiclass":
        return np.log(np.bincount(examples.labels[:, 0].astype(int), weights, fitting.outputs) + 0.5)
    return np.asarray(np.log((weights @ examples.labels + 0.5) / (weights @ (1 - examples.labels) + 0.5)))


def _batches(count: int, size: int, random: torch.Generator) -> Iterator[Array]:
    """Shuffled rows without end. An epoch's last rows join the next one's first, so that every batch is full."""
    waiting = np.zeros(0, dtype=np.int64)
    while True:
        if len(waiting) < size:
            waiting = np.concatenate([waiting, torch.randperm(count, generator=random).numpy()])
        yield waiting[:size]
        waiting = waiting[size:]


def _dropout(
    plan: Plan, size: int, precision: torch.dtype, random: torch.Generator
) -> Callable[[Tensor], Tensor] | None:
    """Masks are windows on one long random strip, since drawing each afresh would cost as much as the layer itself."""
    if not plan.dropout:
        return None
    cells = plan.networks * plan.width * size
    strip = ((torch.rand(2 * cells, generator=random) >= plan.dropout) / (1 - plan.dropout)).to(precision)

    def drop(units: Tensor) -> Tensor:
        start = int(torch.randint(cells, (), generator=random))
        return units * strip[start : start + cells].view_as(units)

    return drop


def _level_dropout(plan: Plan, slots: Array, kept: Array, random: torch.Generator) -> Callable[[Array], Array]:
    """Hides a level the more often the rarer it is. That curbs memorising, and trains the slot for unseen levels."""
    unknown = (np.cumsum(kept + 1) - 1).astype(np.int32)
    counts = np.bincount(slots.ravel(), minlength=int((kept + 1).sum()))
    chance = plan.level_dropout / (plan.level_dropout + np.maximum(counts, 1))
    return lambda batch: np.where(torch.rand(batch.shape, generator=random).numpy() < chance[batch], unknown, batch)
