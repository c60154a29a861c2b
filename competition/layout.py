"""Which column of a submission holds which output."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pyarrow as pa

from oofstack.competition.cells import TEXT, loosely
from oofstack.competition.dates import to_dates
from oofstack.competition.errors import UserError, listing
from oofstack.competition.metrics import Metric
from oofstack.competition.truth import Truth


@dataclass(frozen=True)
class Layout:
    header: list[str]
    id: str | None
    outputs: list[str]
    """The header's name for each target, class or period, in the order of the answers."""
    per: Literal["target", "class", "period"] = "target"
    carried: list[str] = field(default_factory=list)
    """Other columns that the sample copies from the test file."""


def match_outputs(columns: Sequence[str], truth: Truth) -> list[str] | None:
    """The column that holds each of `truth.outputs`, or None if they cannot all be found."""
    found = match_names(columns, truth.outputs)
    if found is None and truth.task == "binary" and len(truth.targets) == 1:
        both = match_names(columns, truth.classes)
        return both[1:] if both else match_names(columns, truth.classes[1:])
    return found


def match_names(columns: Sequence[str], names: Sequence[str]) -> list[str] | None:
    """The column for each name: the same, in another spelling, or behind a prefix that all of them share."""
    if set(names) <= set(columns):
        return list(names)
    for spelling in (_plain, loosely):
        spelt = {spelling(column): column for column in columns}
        wanted = [spelling(name) for name in names]
        endings = [text.removesuffix(wanted[0]) for text in spelt if text.endswith(wanted[0])]
        for prefix in sorted(endings, key=len):
            if len(set(wanted)) == len(wanted) and all(prefix + name in spelt for name in wanted):
                return [spelt[prefix + name] for name in wanted]
    return None


def _plain(name: str) -> str:
    return name.casefold().removesuffix(".0")


def period_dates(columns: Sequence[str]) -> list[str] | None:
    """Headings such as 201610 or 2016-10-01 as ISO dates, or None unless all of them are dates."""
    if not columns or not all(len(column) >= 6 for column in columns):
        return None
    dates, _ = to_dates("the sample's header", pa.array(columns, TEXT), None)
    return None if np.isnat(dates).any() else [str(date) for date in dates.astype("datetime64[s]")]


def plain_layout(id_name: str, truth: Truth, metric: Metric) -> Layout:
    """With no sample: the id, then each target, or each class where its probability is scored."""
    per_class = truth.task == "multiclass" and metric.takes not in ("label", "top")
    outputs = list(truth.classes if per_class else truth.targets)
    return Layout([id_name, *outputs], id_name, outputs, "class" if per_class else "target")


def sample_layout(shape: Layout, name: str, truth: Truth, metric: Metric) -> Layout:
    """Put the `outputs` of `shape`, which are in the order of the sample `name`, in the order of the answers."""
    columns = shape.outputs
    one_each = truth.task != "multiclass" or metric.takes in ("label", "top")
    if shape.per == "period":
        if one_each and len(truth.targets) == 1:
            return shape
    elif len(columns) == len(truth.targets) and one_each:
        outputs = columns if len(columns) == 1 else match_names(columns, truth.targets)
        if outputs:
            return Layout(shape.header, shape.id, outputs, "target", shape.carried)
    elif len(columns) == len(truth.classes) and len(truth.targets) == 1 and metric.takes != "top":
        outputs = match_names(columns, truth.classes)
        if outputs and (truth.probabilistic or metric.takes == "label"):
            return Layout(shape.header, shape.id, outputs, "class", shape.carried)
    wanted = f"a column for {listing(truth.targets)}" if one_each else f"a column per class ({listing(truth.classes)})"
    raise UserError(
        f"{name} asks for {listing(columns) or 'no predictions'}, but the metric {metric.name!r} needs {wanted}. "
        "Check --metric, --target and --sample."
    )
