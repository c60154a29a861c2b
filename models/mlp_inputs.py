"""What the MLP is fed: scaled numbers, each number's place on a grid of ranks, and each level's slot."""

from typing import NamedTuple

import numpy as np

from oofstack.competition.arrays import Array
from oofstack.models.protocol import Matrix, State
from oofstack.models.scaling import chunks, fit_scaling, kept_levels, level_slots, quantiles, sorted_numbers, squash

GRID = 255
"""Places for the values of a numeric column. The one after them is for a missing value."""
_MOST_LEVELS = 30_000


class Inputs(NamedTuple):
    numbers: Array
    """(row, numeric column), float32."""
    places: Array
    """(row, numeric column), uint8."""
    slots: Array
    """(row, categorical column), int32."""


def fit_encoding(matrix: Matrix) -> State:
    samples = sorted_numbers(matrix)
    shares = np.linspace(0, 1, GRID // 2)
    # Quantiles of the distinct values keep detail in a column that is mostly one value.
    knots = [np.union1d(quantiles(ordered, shares), quantiles(np.unique(ordered), shares)) for ordered in samples]
    return {
        "numeric": np.array(matrix.numeric, dtype=np.int64),
        "scaling": fit_scaling(samples),
        "knots": np.concatenate([np.zeros(0), *knots]),
        "knot_starts": np.cumsum([0, *map(len, knots)]),
        "gappy": np.isnan(matrix.values.min(axis=0))[matrix.numeric],
        "categorical": np.array(matrix.categorical, dtype=np.int64),
        "kept": kept_levels(matrix, _MOST_LEVELS),
    }


def encode(encoding: State, matrix: Matrix) -> Inputs:
    shape = (len(matrix), len(encoding["numeric"]))
    numbers, places = np.empty(shape, dtype=np.float32), np.empty(shape, dtype=np.uint8)
    for rows in chunks(*shape):
        numbers[rows] = squash(encoding["scaling"], matrix.values[rows][:, encoding["numeric"]])
    starts = encoding["knot_starts"]
    for position, column in enumerate(encoding["numeric"]):
        knots = encoding["knots"][starts[position] : starts[position + 1]]
        grid = np.linspace(0, GRID - 1, len(knots))
        # Nothing was learnt about gaps in a column that had none, so there a gap is the median.
        gap = GRID if encoding["gappy"][position] else np.interp(encoding["scaling"]["median"][position], knots, grid)
        values = matrix.values[:, column]
        places[:, position] = np.rint(np.where(np.isnan(values), gap, np.interp(values, knots, grid)))
    return Inputs(numbers, places, level_slots(matrix, encoding["categorical"], encoding["kept"]))


def wave_basis(frequencies: int, roughness: float) -> Array:
    """(frequency + 1, place): cosines over the grid that fade as they quicken, and last a flag for a missing value."""
    orders = np.arange(1, frequencies + 1)[:, None]
    basis = np.zeros((frequencies + 1, GRID + 1), dtype=np.float32)
    basis[:-1, :-1] = np.cos(np.pi * orders * np.linspace(0, 1, GRID)) * orders ** (roughness - 1.0)
    basis[-1, -1] = 2
    return basis
