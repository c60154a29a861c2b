"""What a member should take to train, and how to make it take less."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from oofstack.competition.contest import Contest
from oofstack.features.fitting import PLANNED_ROWS
from oofstack.features.search import MOST_COLUMNS
from oofstack.models.mlp_plan import fit_seconds

Entry: TypeAlias = dict[str, Any]

FASTEST_PACE = 6.0
FEWEST_ROWS = 5000


@dataclass(frozen=True)
class Shape:
    rows: int
    test_rows: int
    columns: int
    outputs: int
    fits: int
    """Per member."""
    refits: bool = False
    """Whether those include one on all rows."""

    @classmethod
    def of(cls, contest: Contest) -> "Shape":
        widths = {"id": 0, "number": 1, "category": 2, "date": 8, "text": 30}
        columns = sum(widths[kind] for kind in contest.kinds.values())
        test_rows = 0 if contest.test is None else len(contest.test_ids)
        fits = len(contest.plan.folds) + contest.plan.needs_refit
        return cls(
            contest.plan.rows, test_rows, max(columns, 1), len(contest.truth.outputs), fits, contest.plan.needs_refit
        )


def estimate(entry: Mapping[str, Any], shape: Shape) -> float:
    """Processor seconds for all folds, on a current core. A scheduler corrects this by what it then measures."""
    rows = 0.8 * shape.rows * entry.get("bagging", 1.0)
    predicted = 0.2 * shape.rows + shape.test_rows
    columns = shape.columns + MOST_COLUMNS * any(str(name).startswith("search") for name in entry.get("blocks", ()))
    match entry["model"]:
        case "linear":
            fit = 0.15 + rows**0.6 * (columns + 10) * shape.outputs**0.6 * 1.5e-5 + (rows + predicted) * columns * 2e-8
            fit += rows * 1.5e-6 * (rows > 200_000)  # stochastic passes
        case "mlp":
            fit = 0.1 + entry.get("effort", 1.0) * max(fit_seconds(rows), rows * 6e-6)
            fit += (rows + predicted) * columns * 4e-8
        case "kernel":
            fit = 0.5 + min(rows, 4000) ** 3 * 3e-11
        case family:
            trees = 700 / entry.get("pace", 1.0) * shape.outputs**0.7 * (3 if family == "catboost" else 1)
            fit = trees * (2e-4 + rows * (columns + 25) * 1.2e-9 + predicted * 3e-8)
    handling = (shape.rows + shape.test_rows) * columns * 2e-8
    fits = shape.fits + 1.3 * bool(entry.get("refit") and not shape.refits)
    return float(fits * (handling + fit * entry.get("seeds", 1)))


def search_cost(shape: Shape) -> float:
    """Processor seconds for the search and its columns in all folds, which members share."""
    return shape.fits * (0.4 + min(shape.rows, PLANNED_ROWS) * 4e-6 + (shape.rows + shape.test_rows) * 2e-6)


def shrink(entry: Entry, shape: Shape, seconds: float, *, fewest_rows: float) -> Entry:
    """The member, brought as near to `seconds` as it goes: by larger steps, then by a share of the rows."""
    entry = dict(entry)
    while estimate(entry, shape) > seconds:
        boosted = entry["model"] in ("lightgbm", "xgboost")
        if entry.get("seeds", 1) > 1:
            entry["seeds"] -= 1
        elif boosted and entry.get("pace", 1.0) * 1.2 <= FASTEST_PACE:
            entry["pace"] = round(entry.get("pace", 1.0) * 1.2, 2)
        elif entry["model"] == "mlp" and entry.get("effort", 1.0) > 0.3:
            entry["effort"] = round(entry.get("effort", 1.0) / 1.2, 2)
        elif shape.rows * entry.get("bagging", 1.0) / 1.3 >= fewest_rows:
            entry["bagging"] = round(entry.get("bagging", 1.0) / 1.3, 5)
        else:
            break
    return entry
