"""The MLP's training loop: a short fixed schedule, with a running average of the weights kept at checkpoints."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from oofstack.competition.arrays import Array
from oofstack.models.mlp_inputs import Inputs, encode, wave_amplitudes, wave_basis
from oofstack.models.mlp_network import Weights, hidden, initial_weights, margins, tabulate
from oofstack.models.mlp_optimiser import Optimiser
from oofstack.models.mlp_plan import CHECKPOINTS, Plan
from oofstack.models.protocol import Examples, Fitting, Matrix, Objective, State
from oofstack.models.scaling import level_slots

_AVERAGE_EVERY = 4


def train(fitting: Fitting, plan: Plan, encoding: State) -> Iterator[Weights]:
    """The averaged and tabulated weights after each round, on the device. All random draws are made on the CPU."""
    examples, kept = fitting.examples, encoding["kept"]
    inputs_of = _encoder(encoding, examples.matrix, plan)
    waves = wave_amplitudes(encoding, plan.roughness), wave_basis()
    amplitudes, basis = (torch.from_numpy(part).to(fitting.device) for part in waves)
    random = torch.Generator().manual_seed(fitting.seed)
    weights = initial_weights(plan, examples.matrix, int((kept + 1).sum()), len(basis), fitting.outputs, random)
    if examples.matrix.offset is None and fitting.objective != "absolute":  # no steps are spent on learning the prior
        weights["head_bias"] += torch.from_numpy(fitting.prior()).float()[:, None]
    weights = {name: weight.to(fitting.device) for name, weight in weights.items()}
    average = {name: weight.clone() for name, weight in weights.items()}
    leaves = [weight.requires_grad_() for weight in weights.values()]
    precision = _precision(plan, fitting.device)
    optimiser = Optimiser(weights, plan, precision)

    per_round = plan.steps_per_round(len(examples))
    steps = per_round * CHECKPOINTS
    drop = _dropout(plan, precision, fitting.device, random)
    forget = _level_dropout(plan, level_slots(examples.matrix, encoding["categorical"], kept), kept, random)
    for step, rows in zip(range(1, steps + 1), _batches(len(examples), plan.batch_size, random), strict=False):
        batch = inputs_of(rows)
        batch = batch._replace(slots=forget(batch.slots))
        units = drop(hidden(tabulate(weights, amplitudes, basis), batch, precision))
        loss = mean_loss(margins(weights, units), examples, rows, fitting.objective)
        pace = min(step / min(0.05 * steps, 30), (steps + 1 - step) / (0.7 * steps), 1)
        optimiser.step(torch.autograd.grad(loss, leaves), pace)
        if step % _AVERAGE_EVERY == 0 or step % per_round == 0:
            # At the full rate a long average does the work that the falling rate does later, so any round is usable.
            span = step * (0.05 + 0.3 * pace)
            for name, weight in weights.items():
                average[name].lerp_(weight.detach(), min(1, _AVERAGE_EVERY / span))
        if step % per_round == 0:
            yield tabulate({name: weight.clone() for name, weight in average.items()}, amplitudes, basis)


def _encoder(encoding: State, matrix: Matrix, plan: Plan) -> Callable[[Array], Inputs]:
    """Rows that are seen again are encoded once. A large table gets a single pass, and so needs no second copy."""
    if plan.epochs <= 1:
        return lambda rows: encode(encoding, matrix[rows])
    inputs = encode(encoding, matrix)
    return lambda rows: Inputs(*(part[rows] for part in inputs))


def _precision(plan: Plan, device: str) -> torch.dtype:
    """Of the matrix products. bfloat16 is the faster only on a processor with instructions for it."""
    # The oldest torch that is supported has no way to ask.
    native = device == "cpu" and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
    return torch.bfloat16 if plan.precision == "bfloat16" or (plan.precision == "auto" and native) else torch.float32


def mean_loss(predicted: Tensor, examples: Examples, rows: Array | slice, objective: Objective) -> Tensor:
    """Of (network, output, row) margins: each network answers for itself."""
    if examples.matrix.offset is not None:
        predicted = predicted + predicted.new_tensor(examples.matrix.offset[rows].T)
    labels = predicted.new_tensor(examples.labels[rows].T).expand(len(predicted), -1, -1)
    if objective == "multiclass":
        losses = -predicted.log_softmax(dim=1).gather(1, labels.long())
    elif objective == "binary":
        losses = functional.binary_cross_entropy_with_logits(predicted, labels, reduction="none")
    elif objective == "absolute":
        losses = (predicted - labels).abs()
    else:
        losses = functional.mse_loss(predicted, labels, reduction="none")
    if examples.weights is not None:
        losses = losses * predicted.new_tensor(examples.weights[rows])
    return losses.mean()


def _batches(count: int, size: int, random: torch.Generator) -> Iterator[Array]:
    """Shuffled rows without end. An epoch's last rows join the next one's first, so that every batch is full."""
    waiting = np.zeros(0, dtype=np.int64)
    while True:
        if len(waiting) < size:
            waiting = np.concatenate([waiting, torch.randperm(count, generator=random).numpy()])
        yield waiting[:size]
        waiting = waiting[size:]


def _dropout(plan: Plan, precision: torch.dtype, device: str, random: torch.Generator) -> Callable[[Tensor], Tensor]:
    """For the last hidden layer only: the head is linear, so there dropout does not bias the predictions.

    Masks are windows on one long random strip, since drawing each afresh would cost as much as the layer itself.
    """
    if not plan.dropout:
        return lambda units: units
    cells = plan.networks * plan.width * plan.batch_size
    strip = ((torch.rand(2 * cells, generator=random) >= plan.dropout) / (1 - plan.dropout)).to(device, precision)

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
