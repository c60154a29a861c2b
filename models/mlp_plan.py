"""The MLP's settings, with defaults that follow the table's shape."""

from dataclasses import dataclass, replace
from math import ceil, log2

import numpy as np

from oofstack.models.protocol import Fitting, Matrix
from oofstack.models.ranges import Allowed, Range

CHECKPOINTS = 20
"""The rounds that a pilot chooses among."""
SETTINGS: Allowed = {
    "effort": Range(1e-3),
    "epochs": Range(1e-3),
    "width": Range(1, whole=True),
    "depth": Range(1, whole=True),
    "networks": Range(1, whole=True),
    "numeric_embedding": Range(0, whole=True),
    "level_embedding": Range(1, whole=True),
    "roughness": Range(-2, 1),
    "batch_size": Range(1, whole=True),
    "learning_rate": Range(0, 1),
    "embedding_rate": Range(0, 1),
    "weight_decay": Range(0, 10),
    "embedding_decay": Range(0, 10),
    "dropout": Range(0, 0.95),
    "level_dropout": Range(0),
    "precision": ("auto", "float32", "bfloat16"),
}


@dataclass(frozen=True)
class Plan:
    width: int
    networks: int
    numeric_embedding: int
    level_embedding: int
    batch_size: int
    learning_rate: float
    embedding_rate: float
    weight_decay: float
    embedding_decay: float
    dropout: float
    epochs: float = 0.0
    effort: float = 1.0
    depth: int = 3
    roughness: float = 0.0
    level_dropout: float = 1.0
    precision: str = "auto"

    def features(self, matrix: Matrix) -> int:
        """The width of the first layer's input."""
        return len(matrix.numeric) * (1 + self.numeric_embedding) + len(matrix.categorical) * self.level_embedding

    def steps_per_round(self, rows: int) -> int:
        return ceil(self.epochs * rows / self.batch_size / CHECKPOINTS)


def make_plan(fitting: Fitting) -> Plan:
    matrix, rows = fitting.examples.matrix, len(fitting.examples)
    effort = fitting.settings.get("effort", 1.0)
    # Labels of a class are always noisy, and a number may not be.
    noisy = fitting.objective in ("binary", "multiclass")
    rate = float(np.clip(0.04 * rows / (2_000 if noisy else 600), 0.01, 0.04))
    plan = Plan(
        width=int(np.clip(32 * round(2 * effort**0.25), 64, 256)),
        networks=int(np.clip(round(4 * effort ** (0.25 if effort > 1 else 0.5)), 1, 16)),
        numeric_embedding=_embedding(4, len(matrix.numeric)),
        level_embedding=max(1, _embedding(8, len(matrix.categorical))),
        batch_size=int(np.clip(2 ** round(log2(3.5 * rows**0.5)), 32, 2048)),
        learning_rate=rate,
        embedding_rate=rate,
        weight_decay=0.2 if noisy else 0.05,
        embedding_decay=0.3 if noisy else 0.05,
        dropout=0.2 if noisy else 0.0,
    )
    plan = replace(plan, **fitting.settings)
    plan = replace(plan, batch_size=min(plan.batch_size, rows))
    if plan.epochs:
        return plan

    def affordable(plan: Plan) -> float:
        seconds = effort * fit_seconds(rows)
        return float(seconds / _step_seconds(plan, matrix, fitting.outputs) * plan.batch_size / rows)

    # More epochs than this mostly over-fit, so what is left of the effort buys more networks.
    enough = (12 if noisy else 20) * (10_000 / rows) ** 0.25 * effort**0.4
    if "networks" not in fitting.settings:
        for networks in range(plan.networks + 1, 2 * plan.networks + 1):
            if affordable(larger := replace(plan, networks=networks)) >= enough:
                plan = larger
    fewest = min(effort, 1) * min(max(1e6 / rows, 1), 3)
    return replace(plan, epochs=max(fewest, min(affordable(plan), enough)))


def fit_seconds(rows: float) -> float:
    """What a fit may take on one fast core, at an effort of one."""
    return float(max(0.5, min(rows / 8_000, 1.7 * (rows / 25_000) ** 0.35)))


def _embedding(full: int, columns: int) -> int:
    """Embeddings narrow as columns multiply, so that cost grows gently with them."""
    return full >> int(np.searchsorted([32, 100, 300], columns))


def _step_seconds(plan: Plan, matrix: Matrix, outputs: int) -> float:
    """A step's cost on one fast core. It is a formula rather than a clock, so that a fit is repeatable."""
    features = plan.features(matrix)
    weights = plan.networks * plan.width * (features + (plan.depth - 1) * plan.width + outputs)
    operations = weights * (6 * plan.batch_size + 18 * plan.width)
    cells = plan.batch_size * (plan.networks * (plan.depth * plan.width + 10 * outputs) + 3 * features)
    return 4e-4 + operations / 170e9 + cells * 1e-9
