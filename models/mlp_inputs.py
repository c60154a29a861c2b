"""What the MLP is fed: scaled numbers, each number's place on a grid of ranks, and each level's slot."""

from typing import NamedTuple

import numpy as np

from oofstack.competition.arrays import Array
from oofstack.models.protocol import Matrix, State
from oofstack.models.scaling import chunks, fit_scaling, kept_levels, level_slots, quantiles, sorted_numbers, squash

GRID = 255
"""Places for the values of a numeric column. The one after them is for a missing value."""
_ORDERS = np.arange(1.0, 128)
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
    pairs = [(ordered, np.unique(ordered)) for ordered in samples]
    # Quantiles of the distinct values keep detail in a column that is mostly one value.
    knots = [np.union1d(quantiles(ordered, shares), quantiles(distinct, shares)) for ordered, distinct in pairs]
    return {
        "numeric": np.array(matrix.numeric, dtype=np.int64),
        "scaling": fit_scaling(samples),
        "knots": np.concatenate([np.zeros(0), *knots]),
        "knot_starts": np.cumsum([0, *map(len, knots)]),
        "distinct_share": np.array([len(distinct) / len(ordered) for ordered, distinct in pairs]),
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


def wave_basis() -> Array:
    """(wave, place): cosines over the grid, and last a flag for a missing value."""
    basis = np.zeros((len(_ORDERS) + 1, GRID + 1), dtype=np.float32)
    basis[:-1, :-1] = np.cos(np.pi * _ORDERS[:, None] * np.linspace(0, 1, GRID))
    basis[-1, -1] = 1
    return basis


def wave_amplitudes(encoding: State, roughness: float) -> Array:
    """(numeric column, wave). Fast waves fade, and most of all in a column whose values seldom repeat.

    A value that many rows share can have an effect of its own. Among unique values, such detail is mostly noise.
    """
    decay = 1 - roughness + 0.7 * np.sqrt(encoding["distinct_share"])
    return np.column_stack([_ORDERS ** -decay[:, None], np.full(len(decay), 2)]).astype(np.float32)
