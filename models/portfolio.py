"""The default plan, and what a budget may add to it. Both follow the table's shape alone."""

from collections.abc import Iterator, Sequence
from itertools import count

from oofstack.models.costs import Entry, Shape, shrink

SEARCHED = ["default", "search"]
LOCAL = ["default", "neighbours(dimensions=0)"]
EXTRA = {"extra_trees": True, "bagging_fraction": 1.0}
"""Random split points vary the trees enough, and drawing rows as well only costs time."""
KERNEL_ROWS, KERNEL_COLUMNS = 3000, 500
REFIT_ROWS = 100_000
LARGE_ROWS = 3_000_000


def default_plan(shape: Shape, families: Sequence[str]) -> dict[str, Entry]:
    """Members by name, the cheap baselines first. On a large or many-class table, boosters take larger steps."""
    plan: dict[str, Entry] = {
        "linear": {"model": "linear", "blocks": SEARCHED},
        "lightgbm": {"model": "lightgbm", "pace": 2.0},
        "mlp": {"model": "mlp", "blocks": SEARCHED, "effort": 0.6},
        "xgboost": {"model": "xgboost", "blocks": SEARCHED, "colsample_bytree": 0.3, "max_bin": 64, "pace": 2.0},
        "lightgbm-extra": {"model": "lightgbm", "blocks": SEARCHED, **EXTRA, "feature_fraction": 0.3, "pace": 2.0},
        "mlp-local": {"model": "mlp", "blocks": LOCAL, "effort": 0.6},
        "lightgbm-residual": {
            "model": "lightgbm",
            "blocks": LOCAL,
            "parent": "linear",
            "num_leaves": 16,
            "pace": 1.5,
            "seed": 1,
        },
        "catboost": {"model": "catboost"},
    }
    if _suits_kernel(shape) or list(families) == ["kernel"]:
        plan["kernel"] = {"model": "kernel"}
    seconds = shape.fits * (2 + shape.rows * 2e-5)
    return {
        name: _for_size(
            shape, entry if entry["model"] == "mlp" else shrink(entry, shape, seconds, fewest_rows=shape.rows)
        )
        for name, entry in plan.items()
        if entry["model"] in families and entry.get("parent", entry["model"]) in families
    }


def further_members(shape: Shape, family: str) -> Iterator[Entry]:
    """What more time buys in a family, the most telling first: other shapes of model, more features, smaller steps,
    and in each later pass more seeds."""
    wide = ["default", "search(most=120)"]
    variants: dict[str, list[Entry]] = {
        "lightgbm": [
            {"blocks": SEARCHED, "parent": "mlp-local", "num_leaves": 16, "feature_fraction": 0.3},
            {"blocks": LOCAL, "parent": "mlp", "num_leaves": 16},
            {"blocks": wide, **EXTRA, "feature_fraction": 0.3, "num_leaves": 96, "pace": 0.7},
            {"blocks": [*LOCAL, "search"], "parent": "mlp-local", **EXTRA, "num_leaves": 48, "min_data_in_leaf": 5},
            {"blocks": SEARCHED, "num_leaves": 10, "feature_fraction": 0.3, "pace": 0.8},
            {"blocks": LOCAL, **EXTRA, "feature_fraction": 0.8, "min_data_in_leaf": 3},
        ],
        "xgboost": [
            {"max_depth": 4, "max_bin": 1024, "max_cat_to_onehot": 64, "pace": 0.7},
            {"blocks": wide, "max_depth": 8, "min_child_weight": 5, "colsample_bytree": 0.2, "max_bin": 64},
        ],
        "mlp": [
            {"blocks": [*LOCAL, "as_categories(needs='dates')"], "effort": 1.2},
            {"blocks": [*LOCAL, "search(most=24)"], "effort": 2.0},
            {"blocks": LOCAL, "numeric_embedding": 0, "effort": 0.6},
            {"blocks": wide, "effort": 1.5},
            {"blocks": LOCAL, "effort": 2.5},
        ],
        "catboost": [{"blocks": SEARCHED}],
        "kernel": [{"blocks": SEARCHED}] if _suits_kernel(shape) else [],
    }
    for number in count(1) if family in ("lightgbm", "xgboost", "mlp") else [1]:
        for index, variant in enumerate(variants.get(family, [])):
            entry = {"model": family, **variant, "seed": 10 * number + index, "seeds": 2 ** (number - 1)}
            yield _for_size(shape, entry)


def _suits_kernel(shape: Shape) -> bool:
    return shape.rows <= KERNEL_ROWS and shape.columns <= KERNEL_COLUMNS


def _for_size(shape: Shape, entry: Entry) -> Entry:
    """The folds' models each lack a fifth of the rows, which tells most on a small table, where a refit costs least.

    On a very large table, each generated column takes much memory and disk, and so there are few.
    """
    if shape.rows <= REFIT_ROWS:
        return entry | {"refit": "half"}
    if shape.rows > LARGE_ROWS and "blocks" in entry:
        searches = any(name.startswith("search") for name in entry["blocks"])
        return entry | {"blocks": ["default", "search(most=12)"] if searches else ["default"]}
    return entry
