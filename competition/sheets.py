"""A competition's sheets, read and lined up: one spelling for each column, features joined, ids checked."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from oofstack.competition import limits
from oofstack.competition.arrays import Array
from oofstack.competition.cells import TEXT, Cells, Sheet, as_text, first_repeat, row_numbers, stacked
from oofstack.competition.choices import Choices
from oofstack.competition.columns import type_column
from oofstack.competition.errors import UserError
from oofstack.competition.layout import Layout, period_dates
from oofstack.competition.reading import read_sheet
from oofstack.competition.roles import find_id, find_period, find_targets, sample_shape
from oofstack.competition.sources import DataFile

COLUMN_KEYS = ("weight", "query", "group", "time", "fold_column")


@dataclass(frozen=True)
class Sheets:
    train: Sheet
    test: Sheet | None
    """One row per id, even where the sample asks for several periods."""
    sample: Sheet | None
    shape: Layout | None
    join: Sheet | None
    original: Sheet | None
    fold_file: Sheet | None
    header: list[str]
    """The training file's columns, before any was dropped or joined."""


def read_sheets(choices: Choices, sources: Mapping[str, DataFile | Sheet]) -> Sheets:
    """Also settles the id, the targets and the period."""
    train = read_sheet(sources["train"], choices.settings)
    header = list(train.columns)
    settings = choices.settings.model_copy(update={"decimal": choices.settings.decimal or train.decimal})
    read = {role: read_sheet(source, settings, header) for role, source in sources.items() if role != "train"}
    for role, sheet in {"train": train, **read}.items():
        choices.notes += sheet.notes
        if not len(sheet) and role != "sample":
            raise UserError(f"{sheet.name} has a header but no rows. Check the file.")
    sample = read.pop("sample", None)
    read = {role: sheet.spelt_as(header) for role, sheet in read.items()}
    test, join = read.get("test"), read.get("join")
    dropped = [_spelling(name, train, test, join) for name in settings.drop]
    named = [settings.id, *(settings.target or ()), *(getattr(settings, key) for key in COLUMN_KEYS)]
    if clash := {train.find(name) for name in named if name} & set(dropped):
        raise UserError(f"The column {min(map(str, clash))!r} is in `drop`, but another setting needs it. Keep it.")
    find_id(choices, train, test, sample)
    dropped = [name for name in dropped if name != choices.settings.id]
    train, test, join = train.without(dropped), test and test.without(dropped), join and join.without(dropped)
    for key in COLUMN_KEYS:
        if name := getattr(settings, key):
            choices.settle(key, _spelling(name, train, join))
    shape = None if sample is None else sample_shape(choices, train, test, sample)
    if shape and shape.per == "period":
        find_period(choices, train)
    find_targets(choices, train, test, shape)
    id_name = choices.settings.id
    if join is not None and not settings.join and not (id_name and id_name in join.columns):
        join = None
    if join is not None:
        choices.infer("join", join.name, "it has the id, and there is no test file")
        if not id_name:
            raise UserError(f"{join.name} is joined by the id, and there is none. Name it with --id.")
        train = joined(train, join, id_name, choices.notes)
    if test is None and sample and shape and shape.id and id_name and (join or shape.per == "period"):
        test = Sheet(sample.name, {id_name: sample[shape.id]})
    if test is not None and id_name and id_name in test.columns:
        _check_ids(test, id_name)
        test = test if join is None else joined(test, join, id_name, choices.notes)
    choices.settle(
        "columns", {_spelling(name, train): kind for name, kind in settings.columns.items() if name not in dropped}
    )
    return Sheets(train, test, sample, shape, join, read.get("original"), read.get("fold_file"), header)


def _spelling(name: str, train: Sheet, *others: Sheet | None) -> str:
    spellings = (sheet.find(name) for sheet in (train, *others) if sheet is not None)
    return next(filter(None, spellings), None) or train.require(name)


def _check_ids(sheet: Sheet, id_name: str) -> None:
    if sheet[id_name].null_count:
        raise UserError(
            f"The id {id_name!r} is empty in {sheet[id_name].null_count:,} rows of {sheet.name}. Fill it in."
        )
    repeated = first_repeat(sheet[id_name])
    if repeated is not None:
        raise UserError(
            f"{sheet.name} has duplicate ids: {repeated!r} occurs more than once in {id_name!r}. "
            "Remove the duplicate rows, or name another column with --id."
        )


def row_ids(sheet: Sheet, id_name: str | None) -> Cells:
    return as_text(sheet[id_name]).fill_null("") if id_name and id_name in sheet.columns else row_numbers(len(sheet))


def look_up(wanted: Cells, among: Cells, day_first: bool | None = None) -> Cells:
    """Each wanted id's position `among` others, or null: by spelling, or else by value, as for 1 and 1.0."""
    places = pc.index_in(as_text(wanted), as_text(among))
    if places.null_count < len(places) or not len(places):
        return places
    column = type_column("id", stacked([wanted, among]), None, day_first, key=True)
    codes = pa.array(pd.factorize(column.values)[0])
    return pc.index_in(codes[: len(wanted)], codes[len(wanted) :])


def joined(sheet: Sheet, features: Sheet, id_name: str, notes: list[str]) -> Sheet:
    _check_ids(features, id_name)
    places = look_up(sheet[id_name], features[id_name])
    if places.null_count == len(places) and len(places) > 1:
        raise UserError(f"No {id_name!r} of {sheet.name} is in {features.name}. Check --join and --id.")
    if places.null_count:
        notes.append(
            f"{places.null_count:,} rows of {sheet.name} are not in {features.name}, so they lack its columns."
        )
    return replace(sheet, columns=sheet.columns | features.without(sheet.columns).take(places).columns)


def by_period(rows: pd.DataFrame, ids: Cells, layout: Layout, period: str) -> tuple[pd.DataFrame, Cells]:
    """Each row once for each of the sample's periods, with ids such as 17@201610."""
    count = len(layout.outputs)
    limits.check_size("The test set, with a row per id and period,", rows.size * count * 8)
    repeated = np.repeat(np.arange(len(rows)), count)
    dates = np.array(period_dates(layout.outputs), dtype="datetime64[ns]")
    if (dates == dates.astype("datetime64[M]")).all():
        dates += np.timedelta64(14, "D")  # to a model that splits on time, a month's first day may be the month before
    expanded = rows.take(repeated).reset_index(drop=True)
    expanded[period] = np.tile(dates, len(rows))
    headings = pa.array(layout.outputs, TEXT).take(np.tile(np.arange(count), len(rows)))
    return expanded, pc.binary_join_element_wise(ids.take(repeated), headings, pa.scalar("@", TEXT))


def submission_keys(choices: Choices, sheets: Sheets, test: Sheet, layout: Layout) -> tuple[dict[str, Cells], Array]:
    """The submission's id and carried columns, and the test row for each of its rows."""
    sample, id_name = sheets.sample, choices.settings.id
    ids, order = row_ids(test, id_name), np.arange(len(test))
    if sample is not None and layout.id:
        asked = as_text(sample[layout.id])
        if id_name not in test.columns:
            if len(sample) != len(test):
                raise UserError(
                    f"{test.name} has no column {layout.id!r}, and its {len(test):,} rows cannot be matched in order "
                    f"with the {len(sample):,} of {sample.name}. Name its id with --id."
                )
            ids = asked
        else:
            places = look_up(asked, ids, choices.settings.day_first)
            if len(places) == len(test) and not places.null_count and first_repeat(places) is None:
                ids, order = asked, places.to_numpy().astype(np.int64)
            else:
                choices.notes.append(f"{sample.name} has other ids than {test.name}, whose ids the submission takes.")
    carried = {name: as_text(test[name]).take(order) for name in layout.carried}
    return ({layout.id: ids} if layout.id else {}) | carried, order
