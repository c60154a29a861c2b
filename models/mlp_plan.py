"""The MLP's settings, with defaults that follow the table's shape."""

from dataclasses import dataclass, replace

import numpy as np

from oofstack.models.protocol import Fitting


@dataclass(frozen=True)
class Plan:
    width: int = 128
    depth: int = 3
    networks: int = 1
    numeric_embedding: int = 4
    level_embedding: int = 8
    frequencies: int = 48
    roughness: float = 0.0
    epochs: float = 16
    batch_size: int = 512
    learning_rate: float = 0.02
    embedding_rate: float = 0.02
    weight_decay: float = 0.1
    dropout: float = 0.1
    level_dropout: float = 2.0
    effort: float = 1.0
    wave_start: float = 0.3
    level_start: float = 0.1
    gain: float = 1.0
    head_rate: float = 0.005
    embedding_decay: float = 0.1
    momentum: float = 0.9
    half: bool = True
    average: float = 0.05


def make_plan(fitting: Fitting) -> Plan:
    rows = len(fitting.examples)
    plan = Plan(batch_size=int(np.clip(2 ** round(np.log2(4 * rows**0.5)), 32, 2048)))
    plan = replace(plan, epochs=float(np.clip(16 * (25_000 / rows) ** 0.5, 1, 60)))
    return replace(plan, **fitting.settings)
