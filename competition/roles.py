"""Which column is the id, and which are the targets."""

import re

import numpy as np
import pyarrow as pa

from oofstack.competition.cells import Cells, Sheet, as_text, first_repeat
from oofstack.competition.choices import Choices
from oofstack.competition.dates import look_like_dates
from oofstack.competition.errors import UserError, listing
from oofstack.competition.layout import Layout, match_names, period_dates
from oofstack.competition.numerals import to_numbers

_ID_NAME = re.compile(r"(?i:(.*[\W_])?id|index|unnamed: 0)|.*[a-z](Id|ID)")


def find_id(choices: Choices, train: Sheet, test: Sheet | None, sample: Sheet | None) -> None:
    rows = train if test is None else test
    if choices.settings.id is not None:
        if choices.settings.id:
            choices.settle("id", train.find(choices.settings.id) or rows.require(choices.settings.id))
        return
    if sample is not None:
        keys = [name for name in list(sample.columns)[: 1 if test is None else None] if rows.find(name)]
        keys = [name for name in keys if rows[name].null_count < len(rows) and len(sample.columns) > 1]
        # Where several columns name a row only together, none is the id, and the submission copies them all.
        key = keys[0] if len(keys) == 1 else next((name for name in keys if first_repeat(rows[name]) is None), None)
        if key:
            choices.infer("id", rows.require(key), f"{sample.name} has it too")
            return
    for position, (name, cells) in enumerate(rows.columns.items()):
        if name in (choices.settings.target or ()) or not (position == 0 or _ID_NAME.fullmatch(name)):
            continue
        distinct = all(first_repeat(sheet[name]) is None for sheet in (train, rows) if name in sheet.columns)
        if distinct and (_ID_NAME.fullmatch(name) or _counts_rows(cells)):
            choices.infer("id", name, "it has another value in every row, and looks like an id")
            return


def _counts_rows(cells: Cells) -> bool:
    return len(cells) >= 20 and bool((np.diff(to_numbers(cells)[0]) == 1).all())


def sample_shape(choices: Choices, train: Sheet, test: Sheet | None, sample: Sheet) -> Layout:
    """The sample's columns, parted into its id, those that it copies from the test file, and those to fill."""
    settings, header = choices.settings, list(sample.columns)
    key = sample.find(settings.id) if settings.id else None
    first = header[0]
    if key is None and len(header) > 1 and not train.find(first) and first_repeat(sample[first]) is None:
        key = first
    targets = {sample.find(name) for name in settings.target or ()}
    rest = [name for name in header if name != key]
    carried = [
        name
        for name in rest
        if test is not None and test.find(name) and test[name].null_count < len(test) and name not in targets
    ]
    carried = carried if len(carried) < len(rest) else []
    outputs = [name for name in rest if name not in carried]
    by_period = not any(map(train.find, outputs)) and (settings.period or test is None) and period_dates(outputs)
    if settings.period and not by_period:
        raise UserError(f"`period` is set, but the columns of {sample.name} are not dates: {listing(outputs)}.")
    return Layout(header, key, outputs, "period" if by_period else "target", carried)


def find_period(choices: Choices, train: Sheet) -> None:
    if choices.settings.period:
        choices.settle("period", train.require(choices.settings.period))
        return
    dates = [name for name, cells in train.columns.items() if look_like_dates(cells)]
    if len(dates) != 1:
        raise UserError(
            f"The sample has a column per date, and {train.name} has {len(dates)} date columns. "
            "Name the one that they stand for with --period."
        )
    choices.infer("period", dates[0], "the sample has a column per date, and this is the labelled rows' only date")


def find_targets(choices: Choices, train: Sheet, test: Sheet | None, shape: Layout | None) -> None:
    settings = choices.settings
    if settings.target:
        choices.settle("target", list(dict.fromkeys(map(train.require, settings.target))))
        return
    asked = shape.outputs if shape else []
    if asked and all(map(train.find, asked)):
        choices.infer("target", [train.require(name) for name in asked], "the sample asks for it")
        return
    taken = {settings.id, settings.period, settings.weight, settings.fold_column, settings.group, settings.query}
    spare = [name for name in train.columns if name not in taken and name != settings.time]
    if test is not None:
        spare = [name for name in spare if name not in test.columns or test[name].null_count == len(test)]
    by_class = [name for name in spare if len(asked) > 1 and _has_classes(train[name], asked)]
    named = [name for name in spare if name.lower() == "target"]
    for found, reason in (
        (by_class, "the sample has a column for each of its classes"),
        (spare, "it is the only column that the test rows lack"),
        (named, "of its name"),
    ):
        if len(found) == 1:
            choices.infer("target", found, reason)
            return
    options = f"It could be {listing(spare)}" if spare else "The test rows have every column"
    raise UserError(f"The target in {train.name} is not clear. {options}. Name it with --target.")


def _has_classes(cells: Cells, columns: list[str]) -> bool:
    classes: pa.Array = as_text(cells.drop_null().unique())
    return len(classes) == len(columns) and match_names(columns, classes.to_pylist()) is not None
