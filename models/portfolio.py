"""The default plan, and what a budget may add to it. Both follow the table's shape alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, TypeAlias

from oofstack.competition.contest import Contest

Entry: TypeAlias = dict[str, Any]

SEARCHED = ["default", "search"]
KERNEL_ROWS = 3000


@dataclass(frozen=True)
class Shape:
    rows: int
    test_rows: int
    columns: int
    outputs: int
    fits: int
    """Per member."""

    @classmethod
    def of(cls, contest: Contest) -> "Shape":
        widths = {"id": 0, "number": 1, "category": 2, "date": 8, "text": 30}
        columns = sum(widths[kind] for kind in contest.kinds.values())
        test_rows = 0 if contest.test is None else len(contest.test_ids)
        fits = len(contest.plan.folds) + contest.plan.needs_refit
        return cls(contest.plan.rows, test_rows, max(columns, 1), len(contest.truth.outputs), fits)


def default_plan(shape: Shape, families: Sequence[str]) -> dict[str, Entry]:
    """Members by name, the cheap baseline first."""
    plan: dict[str, Entry] = {
        "linear": {"model": "linear", "blocks": SEARCHED},
        "lightgbm": {"model": "lightgbm", "pace": 2.0},
        "lightgbm-extra": {
            "model": "lightgbm",
            "blocks": SEARCHED,
            "extra_trees": True,
            "pace": 1.3,
            "feature_fraction": 0.4,
        },
        "xgboost": {"model": "xgboost", "blocks": SEARCHED, "colsample_bytree": 0.3},
        "mlp": {"model": "mlp", "blocks": SEARCHED},
        "mlp-plain": {"model": "mlp"},
        "catboost": {"model": "catboost"},
    }
    if shape.rows <= KERNEL_ROWS or list(families) == ["kernel"]:
        plan["kernel"] = {"model": "kernel"}
    return {name: entry for name, entry in plan.items() if entry["model"] in families}


def further_members(shape: Shape, family: str) -> Iterator[Entry]:
    """What more time buys in a family, the most telling first: other shapes of model, more features, smaller steps,
    and in each later pass more seeds."""
    wide = ["default", "search(most=120)"]
    variants: dict[str, list[Entry]] = {
        "lightgbm": [
            {"blocks": wide, "extra_trees": True, "feature_fraction": 0.3, "num_leaves": 96, "pace": 0.7},
            {"blocks": SEARCHED, "num_leaves": 10, "feature_fraction": 0.3, "pace": 0.8},
            {"num_leaves": 90, "min_data_in_leaf": 5, "feature_fraction": 0.4, "max_bin": 1023, "pace": 0.5},
            {"blocks": wide, "extra_trees": True, "feature_fraction": 0.4, "num_leaves": 16, "pace": 0.7},
        ],
        "xgboost": [
            {"max_depth": 4, "max_bin": 1024, "max_cat_to_onehot": 64, "pace": 0.7},
            {"blocks": wide, "max_depth": 8, "min_child_weight": 5, "colsample_bytree": 0.2, "pace": 0.5},
        ],
        "mlp": [{"effort": 2.0}, {"blocks": SEARCHED, "effort": 3.0}],
        "linear": [{}],
        "catboost": [{"blocks": SEARCHED}],
        "kernel": [{"blocks": SEARCHED}] if shape.rows <= KERNEL_ROWS else [],
    }
    for number in count(1) if family in ("lightgbm", "xgboost", "mlp") else [1]:
        for index, variant in enumerate(variants.get(family, [])):
            yield {"model": family, **variant, "seed": 10 * number + index, "seeds": 2 ** (number - 1)}
