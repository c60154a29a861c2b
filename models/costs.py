"""What a member should take to train, and how to make it take less."""

from collections.abc import Mapping
from typing import Any

from oofstack.models.portfolio import Entry, Shape

SEARCHED_COLUMNS = 48
FASTEST_PACE = 6.0
FEWEST_ROWS = 5000


def estimate(entry: Mapping[str, Any], shape: Shape) -> float:
    """Processor seconds for all folds, on a current core. A scheduler corrects this by what it then measures."""
    rows = 0.8 * shape.rows * entry.get("bagging", 1.0)
    predicted = 0.2 * shape.rows + shape.test_rows
    columns = shape.columns + SEARCHED_COLUMNS * any(str(name).startswith("search") for name in entry.get("blocks", ()))
    match entry["model"]:
        case "linear":
            fit = 0.05 + rows * (columns + 10) * shape.outputs**0.7 * 2.5e-7 + predicted * columns * 1e-7
        case "mlp":
            fit = 0.5 + entry.get("effort", 1.0) * min(rows * 1.5e-4, 3 + rows * 1e-5) + predicted * 1e-5
        case "kernel":
            fit = 0.5 + min(rows, 4000) ** 3 * 3e-11
        case family:
            trees = 700 / entry.get("pace", 1.0) * shape.outputs * (3 if family == "catboost" else 1)
            fit = trees * (2e-4 + rows * (columns + 25) * 1.2e-9 + predicted * 3e-8)
    handling = (shape.rows + shape.test_rows) * columns * 2e-8
    return float(shape.fits * (handling + fit * entry.get("seeds", 1)))


def search_cost(shape: Shape) -> float:
    """Processor seconds for the search and its columns in all folds, which members share."""
    return shape.fits * (0.3 + min(shape.rows, 200_000) * 1.5e-5 + (shape.rows + shape.test_rows) * 4e-6)


def shrink(entry: Entry, shape: Shape, seconds: float, *, fewest_rows: float) -> Entry | None:
    """The member, made to fit `seconds`: first by larger steps, then by a share of the rows down to `fewest_rows`."""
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
            return None
    return entry
