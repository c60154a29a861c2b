"""Each objective as a function of (output, row) margins, with its first two derivatives."""

from dataclasses import dataclass

import numpy as np

from oofstack.competition.arrays import Array
from oofstack.models.protocol import Examples, Objective


@dataclass(frozen=True, eq=False)
class Loss:
    objective: Objective
    targets: Array
    """(output, row), with classes one-hot."""
    weights: Array
    offset: Array | float
    smoothing: float
    """The half-width of the parabola that rounds the absolute loss's corner."""

    def at(self, margins: Array) -> tuple[float, Array, Array]:
        """The weighted sum of the losses, and its slope and curvature in each margin."""
        margins = margins + self.offset
        if self.objective == "binary":
            chance = 0.5 + 0.5 * np.tanh(margins / 2)
            losses = np.maximum(margins, 0) + np.log1p(np.exp(-np.abs(margins))) - self.targets * margins
            slope, curvature = chance - self.targets, chance * (1 - chance)
        elif self.objective == "multiclass":
            margins -= margins.max(axis=0)
            chance = np.exp(margins)
            total = chance.sum(axis=0)
            chance /= total
            losses = np.log(total) - (self.targets * margins).sum(axis=0)
            slope, curvature = chance - self.targets, chance * (1 - chance)
        elif self.objective == "absolute":
            errors = margins - self.targets
            losses = np.sqrt(errors**2 + self.smoothing**2)
            slope, curvature = errors / losses, self.smoothing**2 / losses**3
        else:
            slope = margins - self.targets
            losses, curvature = slope**2 / 2, np.ones_like(slope)
        total_loss = float((losses * self.weights).sum(dtype=np.float64))
        return total_loss, slope * self.weights, curvature * self.weights


def make_loss(examples: Examples, objective: Objective, outputs: int) -> Loss:
    labels = examples.labels.T
    targets = labels == np.arange(outputs)[:, None] if objective == "multiclass" else labels
    weights = np.ones(len(examples)) if examples.weights is None else examples.weights
    offset = 0.0 if examples.matrix.offset is None else examples.matrix.offset.T.astype(np.float32)
    smoothing = 0.02 * float(np.abs(labels - np.median(labels)).mean()) + 1e-4
    return Loss(objective, targets.astype(np.float32), weights.astype(np.float32), offset, smoothing)
