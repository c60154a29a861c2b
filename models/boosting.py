"""What the two boosters share: the rate's schedule, the watch on a pilot, and bins that are made once."""

from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from oofstack.competition.arrays import Array
from oofstack.competition.formulas import ndcg
from oofstack.competition.hashing import digest
from oofstack.competition.losses import Loss, from_margins, row_losses
from oofstack.competition.truth import Task, Truth
from oofstack.models.protocol import Examples, Fitting, Matrix

MOST_ROUNDS = 900
STAGE = 150
KEPT_CELLS = 100_000_000

Binned = TypeVar("Binned")
_kept: OrderedDict[str, tuple[int, Any]] = OrderedDict()


def starting_rate(fitting: Fitting) -> float:
    """Small tables can afford small steps."""
    return float(np.clip(0.03 * (len(fitting.examples) / 20_000) ** 0.25, 0.02, 0.15))


def schedule(fitting: Fitting, own: dict[str, Any], rounds_setting: str) -> tuple[float, int, int]:
    """The pace, the most rounds and the rounds of a stage, taken out of the user's `own` settings.

    A rate of the user's own holds throughout.
    """
    pace = own.pop("pace", 1.0)
    most_rounds = own.pop(rounds_setting, round(MOST_ROUNDS / pace))
    return pace, most_rounds, most_rounds + (fitting.rounds or 0) if "learning_rate" in own else round(STAGE / pace)


def rate_at(round_: int, start: float, stage: int) -> float:
    """The rate grows by half with each stage of rounds, up to four times its start.

    A noisy table stops within the first stages, where small steps pay. One whose loss keeps falling goes on to steps
    that get there in time. So the rate follows the table, and the round count stays the one thing that a pilot settles.
    """
    return min(start * min(1.5 ** (round_ // stage), 4.0), 1.0)


def boost(
    fitting: Fitting,
    most_rounds: int,
    step: Callable[[int], None],
    watched: Callable[[], Array],
    *,
    margins: bool,
) -> dict[str, Array]:
    """Call `step(round)` until the rounds are done, or the watched loss has stopped falling.

    `watched()` gives the watched rows' outputs, or their `margins`. Returns the "curve", if there is a watch.
    """
    watch = fitting.watch
    curve: list[float] = []
    best, patience = 0, 40 if fitting.outputs <= 10 else 10  # each round has a tree for each class
    truth, loss = _truth_of(watch or fitting.examples[:0], fitting)
    for round_ in range(fitting.rounds or most_rounds):
        step(round_)
        if watch is not None:
            outputs = watched().reshape(len(watch), -1)
            if loss == "ranking":
                curve.append(1 - ndcg(truth, outputs, None))
            else:
                curve.append(
                    float(truth.mean(row_losses(loss, truth, from_margins(truth, outputs) if margins else outputs)))
                )
            best = round_ if curve[-1] < curve[best] else best
            if round_ - best > patience + best // 8:
                break
    return {} if watch is None else {"curve": np.array(curve)}


def _truth_of(examples: Examples, fitting: Fitting) -> tuple[Truth, Loss]:
    kinds: dict[str, tuple[Task, Loss]] = {
        "binary": ("binary", "log"),
        "multiclass": ("multiclass", "log"),
        "squared": ("regression", "squared"),
        "absolute": ("regression", "absolute"),
        "ranking": ("ranking", "ranking"),
    }
    task, loss = kinds[fitting.objective]
    return Truth(task, examples.labels, weights=examples.weights, queries=examples.queries), loss


def by_query(examples: Examples) -> tuple[Examples, Array | None]:
    """Both libraries want each query's rows together. Also returns the queries' sizes."""
    if examples.queries is None:
        return examples, None
    return examples[np.argsort(examples.queries, kind="stable")], np.unique(examples.queries, return_counts=True)[1]


def binned_once(examples: Examples, binning: Mapping[str, Any], make: Callable[[], Binned]) -> Binned:
    """Members, seeds and targets that fit on the same matrix in one worker share its bins.

    Weights, offsets and queries cannot always be unset again, so only fits that set the same ones share.
    """
    matrix = examples.matrix
    if matrix.values.size > KEPT_CELLS // 5:
        return make()
    recipe = sorted(binning.items()), [part is None for part in (examples.weights, matrix.offset, examples.queries)]
    key = digest(np.ascontiguousarray(matrix.values).data.cast("B"), repr((matrix.levels, recipe)))
    if key not in _kept:
        _kept[key] = matrix.values.size, make()
    _kept.move_to_end(key)
    while len(_kept) > 12 or sum(size for size, _ in _kept.values()) > KEPT_CELLS:
        _kept.popitem(last=False)
    binned: Binned = _kept[key][1]
    return binned


def leaves_as_matrix(leaves: Array, levels: int) -> Matrix:
    """Each of (up to) the first 200 trees is a categorical column, whose levels are its leaves."""
    leaves = leaves.reshape(len(leaves), -1)[:, :200]
    return Matrix(np.ascontiguousarray(leaves, dtype=np.float32), (levels,) * leaves.shape[1])
