"""Weighted blends, and the ways in which they average."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from oofstack.competition.arrays import Array
from oofstack.competition.errors import UserError
from oofstack.competition.losses import from_space, to_space
from oofstack.ensembles.space import Space, weighted_sum

RANK_KNOTS = 1024


@dataclass(frozen=True, eq=False)
class Blend:
    weights: dict[str, float]
    """Above zero, with a sum of one."""
    average: str = "margins"
    """"margins", "mean", "geometric", "vote", "rank", or "quantile": a mean rank, turned back into outputs."""
    knots: dict[str, Array] = field(default_factory=dict)
    """For ranks, each member's quantiles (knot, output). A row is ranked among these, not among other new rows."""

    def apply(self, space: Space, values: Mapping[str, Array]) -> Array:
        """Members' (row, output) values by name, to (row, output)."""
        weights = list(self.weights.values())
        members = {name: np.asarray(values[name], dtype=np.float64) for name in self.weights}
        if self.average in ("rank", "quantile"):
            return self._ranks(space, members)
        if len(members) == 1:
            return next(iter(members.values()))
        if self.average == "vote":
            return _vote(space, weights, list(members.values()))
        if self.average == "geometric" and space.loss not in ("log", "squared_log"):
            return np.asarray(
                np.exp(weighted_sum(weights, (np.log(np.maximum(one, 1e-12)) for one in members.values())))
            )
        if self.average == "mean" and space.loss == "log":
            return weighted_sum(weights, members.values())
        return space.outputs(weighted_sum(weights, (space.margins(one, name) for name, one in members.items())))

    def _ranks(self, space: Space, members: Mapping[str, Array]) -> Array:
        weights = self.weights.values()
        ranks = weighted_sum(weights, (_rank(one, self.knots[name]) for name, one in members.items()))
        if self.average == "quantile":
            common = weighted_sum(weights, (to_space(space.loss, self.knots[name]) for name in members))
            places = np.linspace(0, 1, len(common))
            columns = [np.interp(column, places, knots) for column, knots in zip(ranks.T, common.T, strict=True)]
            ranks = from_space(space.loss, np.stack(columns, axis=1))
            if space.task == "multiclass":
                ranks = (ranks + 1e-15) / (ranks + 1e-15).sum(axis=1, keepdims=True)
        return ranks


def check_geometric(space: Space, labels: Array) -> None:
    if space.loss not in ("log", "squared_log") and (space.task == "ranking" or labels.min() < 0):
        raise UserError('A geometric mean needs values that are never negative. Use the method "mean" or "rank".')


def rank_knots(values: Array) -> Array:
    """(row, output) to (knot, output)."""
    return np.asarray(
        np.sort(values, axis=0)[np.linspace(0, len(values) - 1, RANK_KNOTS).round().astype(np.intp)], float
    )


def _rank(values: Array, knots: Array) -> Array:
    """Between 0 and 1. Equal knots share their mean rank, and values beyond the ends still keep their order."""
    ranks = np.empty(values.shape)
    edge = 0.5 / len(knots)
    for output, column in enumerate(values.T):
        levels, counts = np.unique(knots[:, output], return_counts=True)
        beyond = (column - np.clip(column, levels[0], levels[-1])) / (levels[-1] - levels[0] or 1.0)
        inside = np.interp(column, levels, (np.cumsum(counts) - counts / 2) / len(knots))
        ranks[:, output] = inside + edge * beyond / (1 + np.abs(beyond))
    return ranks


def _vote(space: Space, weights: list[float], members: list[Array]) -> Array:
    """Each class's share of the votes, with ties broken by the mean probability. For numbers, the weighted median."""
    if space.loss != "log":
        stacked = np.stack(members)
        order = np.argsort(stacked, axis=0, kind="stable")
        reached = np.cumsum(np.array(weights)[order], axis=0)
        ordered = np.take_along_axis(stacked, order, axis=0)
        middles = [(reached >= 0.5 + nudge).argmax(axis=0)[None] for nudge in (-1e-9, 1e-9)]
        return np.asarray(sum(np.take_along_axis(ordered, middle, axis=0)[0] for middle in middles) / 2)
    if space.task == "multiclass":
        votes = [one.argmax(axis=1)[:, None] == np.arange(one.shape[1]) for one in members]
    else:
        votes = [one > 0.5 for one in members]
    return weighted_sum((0.999, 0.001), (weighted_sum(weights, votes), weighted_sum(weights, members)))
