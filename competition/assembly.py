"""From a competition's sheets to the values that the store keeps for it."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from oofstack.competition.arrays import Array
from oofstack.competition.cells import TEXT, Cells, Sheet, as_text, stacked
from oofstack.competition.choices import Choices
from oofstack.competition.columns import Column, level_read_as_missing, type_column, unseen_levels
from oofstack.competition.errors import UserError, listing
from oofstack.competition.hashing import digest
from oofstack.competition.labels import find_truth
from oofstack.competition.layout import Layout, plain_layout, sample_layout
from oofstack.competition.metrics import Metric, find_metric
from oofstack.competition.numerals import to_numbers
from oofstack.competition.original import FLAG, align_original
from oofstack.competition.planning import allowed_rows, fold_numbers, make_plan
from oofstack.competition.schemes import choose_scheme, make_scheme, unit_codes
from oofstack.competition.settings import Kind, Settings
from oofstack.competition.sheets import Sheets, by_period, joined, look_up, row_ids, submission_keys
from oofstack.competition.truth import Truth


def assemble(choices: Choices, sheets: Sheets, own: Mapping[str, Metric]) -> dict[str, Any]:
    """The parts of a contest's record. "facts" holds all that is not a table or an array."""
    _refuse_totals(sheets.train)
    truth, metric = find_truth(choices, sheets.train, sheets.sample, sheets.shape, own)
    metrics = [metric, *secondary_metrics(choices.settings, truth, own)]
    layout = _layout(choices, sheets, truth, metric)
    labelled = np.flatnonzero(np.isfinite(truth.labels).all(axis=1))
    train, test, ids = sheets.train, sheets.test, row_ids(sheets.train, choices.settings.id).take(labelled)
    if len(labelled) < len(train):
        choices.notes.append(f"{len(train) - len(labelled):,} rows of {train.name} have no target, and are left out.")
        train, truth = train.take(labelled), truth[labelled]
    rows_key = digest("\n".join(ids.to_pylist()), truth.labels.tobytes(), *truth.classes)

    names = _row_columns(choices, train, test)
    columns = _typed(choices.settings, names, train, [test], {})
    fitted, extra = [train], 0
    if sheets.original is not None:
        original = sheets.original
        if sheets.join is not None and choices.settings.id in original.columns:
            original = joined(original, sheets.join, choices.settings.id or "", choices.notes)
        original, labels = align_original(choices, original, train, columns, truth)
        columns = _typed(choices.settings, names, train, [original, test], columns)
        fitted, extra = [train, original], len(original)
        truth = replace(truth, labels=np.vstack([truth.labels, labels]))
    choices.notes += [column.note for column in columns.values() if column.note]
    rows = pd.DataFrame({name: column.values[: len(truth)] for name, column in columns.items()}, copy=False)
    parts: dict[str, Any] = {}
    if test is not None:
        parts |= _test_parts(
            choices, sheets, test, layout, {name: one.values[len(truth) :] for name, one in columns.items()}
        )
        choices.notes += unseen_levels(rows, parts["test"])
    types = {name: column.kind for name, column in columns.items()}
    choose_scheme(choices, rows.iloc[: len(train)], parts.get("test"), types, truth)

    settings = choices.settings
    truth = _complete(choices, truth, fitted, rows, metrics)
    scheme = make_scheme(settings, rows, len(train))
    plan = make_plan(settings, truth, scheme, extra, _given_folds(settings, sheets, labelled))
    kinds = _kinds(settings, types)
    if extra and settings.original_use != "rows":
        # One table of statistics serves every fold, so it holds only the rows that all of them may fit on.
        usable = allowed_rows(scheme, np.arange(len(train), len(truth)), np.flatnonzero(plan.mask.any(axis=0)))
        if len(usable):
            parts |= {"original": rows.take(usable), "original_truth": truth[usable]}
    if extra and settings.original_use == "statistics":
        own_rows, extra = np.arange(len(train)), 0
        rows, truth = rows.iloc[: len(train)], truth[own_rows]
        folds = tuple(replace(fold, fit=fold.fit[fold.fit < len(train)]) for fold in plan.folds)
        plan = replace(plan, rows=len(train), folds=folds, scheme=scheme[own_rows])
    if extra:
        kinds[FLAG] = "number"
        rows = _flagged(rows, np.arange(len(rows)) >= len(train))
        parts |= {part: _flagged(parts[part], part == "original") for part in ("test", "original") if part in parts}
        ids = pa.concat_arrays([ids, pa.array([f"original {row}" for row in range(extra)], TEXT)])
    if sheets.join is not None:
        parts["join"] = text_frame(sheets.join.columns)
    facts = {
        "settled": choices.settled,
        "inferred": choices.inferred,
        "notes": choices.notes,
        "kinds": kinds,
        "types": {name: (column.kind, column.day_first) for name, column in columns.items()},
        "lost_levels": {name: level for name, column in columns.items() if (level := level_read_as_missing(column))},
        "decimal": sheets.train.decimal,
        "layout": asdict(layout),
        "rows_key": rows_key,
        "extra_rows": extra,
        "header": sheets.header,
        "test_lacks": [name for name in names if test and name not in test.columns],
    }
    stored = {"train": rows, "first_row": rows.iloc[:1], "train_ids": text_frame({"id": ids})}
    return parts | stored | {"truth": truth, "plan": plan, "facts": facts}


def _refuse_totals(train: Sheet) -> None:
    """A spreadsheet's last line of sums would pass for a class of its own, or for a vast outlier."""
    first = next(iter(train.columns.values()))
    last = "".join(as_text(first[-1:]).drop_null().to_pylist())
    if (
        re.fullmatch(r"(grand )?totals?:?|sum", last, re.IGNORECASE)
        and as_text(first).index(last).as_py() == len(first) - 1
    ):
        raise UserError(
            f"The last line of {train.name} starts with {last!r}, and looks like a row of totals. Remove it."
        )


def secondary_metrics(settings: Settings, truth: Truth, own: Mapping[str, Metric]) -> tuple[Metric, ...]:
    metrics = tuple(find_metric(name, own, ranking=truth.task == "ranking") for name in settings.secondary)
    for metric in metrics:
        if truth.task not in metric.tasks:
            raise UserError(f"The metric {metric.name!r} cannot score a {truth.task} task. Remove it from `secondary`.")
    return metrics


def text_frame(columns: Mapping[str, Cells]) -> pd.DataFrame:
    return pa.table(dict(columns)).to_pandas(types_mapper=pd.ArrowDtype)


def _flagged(rows: pd.DataFrame, original: Array | bool) -> pd.DataFrame:
    flag = pd.Series(np.broadcast_to(original, len(rows)).astype(np.int64), rows.index, name=FLAG)
    return pd.concat([rows, flag], axis=1)


def _layout(choices: Choices, sheets: Sheets, truth: Truth, metric: Metric) -> Layout:
    if sheets.sample is None or sheets.shape is None:
        return plain_layout(choices.settings.id or ("id" if "id" not in truth.outputs else "row"), truth, metric)
    return sample_layout(sheets.shape, sheets.sample.name, truth, metric)


def _row_columns(choices: Choices, train: Sheet, test: Sheet | None) -> list[str]:
    settings = choices.settings
    hidden = {*(settings.target or ()), settings.weight, settings.fold_column}
    for key in ("group", "time", "query", "id"):
        if getattr(settings, key) in (settings.target or ()):
            raise UserError(f"{getattr(settings, key)!r} cannot be both the target and the `{key}`. Choose another.")
    names = [name for name in train.columns if name not in hidden]
    needed = {settings.group, settings.time, settings.query, settings.period}
    lacking = dict.fromkeys(name for name in names if test and name not in test.columns and name not in needed)
    if test and lacking:
        choices.notes.append(f"{test.name} lacks these columns, so they are not features: {listing(lacking)}.")
    names = [name for name in names if name not in lacking]
    if not names:
        raise UserError(f"{train.name} has no column to learn from that the test rows have too. Check the headers.")
    return names


def _typed(
    settings: Settings, names: list[str], train: Sheet, others: list[Sheet | None], like: Mapping[str, Column]
) -> dict[str, Column]:
    """Each column over all the sheets in turn, so that they share one type and one vocabulary."""
    stated: dict[str | None, Kind] = dict.fromkeys(train.categorical, "category")
    stated.update(settings.columns.items())
    stated.update((name, column.kind) for name, column in like.items())
    stated[settings.period] = "date"
    keys = (settings.id, settings.group, settings.query)
    return {
        name: type_column(name, _across(name, train, others), stated.get(name), settings.day_first, key=name in keys)
        for name in names
    }


def _across(name: str, train: Sheet, others: Sequence[Sheet | None]) -> Cells:
    """A column of `train`, then the same one of the other sheets, empty in those that lack it."""
    first = train[name]
    rest = [sheet.columns.get(name) or pa.nulls(len(sheet), first.type) for sheet in others if sheet is not None]
    if first.type == pa.float64():  # as a large file's measurements are, which would be slow to spell out again
        with suppress(pa.ArrowInvalid):
            rest = [cells.cast(first.type) if cells.type == TEXT else cells for cells in rest]
    return stacked([first, *rest])


def _test_parts(
    choices: Choices, sheets: Sheets, test: Sheet, layout: Layout, values: dict[str, Any]
) -> dict[str, Any]:
    keys, order = submission_keys(choices, sheets, test, layout)
    rows, ids = pd.DataFrame(values, copy=False), row_ids(test, choices.settings.id)
    if choices.settings.id not in test.columns and layout.id:
        ids = keys[layout.id]
    if choices.settings.period:
        rows, ids = by_period(rows, ids, layout, choices.settings.period)
    return {"test": rows, "test_ids": text_frame({"id": ids}), "keys": text_frame(keys), "order": order}


def _kinds(settings: Settings, types: Mapping[str, str]) -> dict[str, str]:
    """The id, groups and queries are not features, unless they are dates or `columns` gives them a type."""
    keys = {settings.id, settings.group, settings.query} - {settings.time, *settings.columns}
    return {name: "id" if name in keys and kind != "date" else kind for name, kind in types.items()}


def _complete(choices: Choices, truth: Truth, sheets: list[Sheet], rows: pd.DataFrame, metrics: list[Metric]) -> Truth:
    """With weights, queries and the columns that the metrics read."""
    settings, train = choices.settings, sheets[0]
    weights = None
    if settings.weight:
        weights = to_numbers(_across(settings.weight, train, sheets[1:]))[0].astype(np.float64)
        weights[len(train) :] = np.nan_to_num(weights[len(train) :], nan=weights[: len(train)].mean())
        if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
            raise UserError(f"The weights in {settings.weight!r} should be numbers from 0 up, none missing. Mend them.")
    columns = {}
    for name in (name for metric in metrics for name in metric.columns):
        cells = _across(train.require(name), train, sheets[1:])
        column = type_column(name, cells, settings.columns.get(name), settings.day_first)
        words = column.kind in ("category", "text")
        columns[name] = pd.Series(column.values).to_numpy(dtype=object, na_value=None) if words else column.values
    queries = unit_codes(rows[settings.query]) if settings.query else None
    return replace(truth, weights=weights, queries=queries, columns=columns)


def _given_folds(settings: Settings, sheets: Sheets, labelled: Array) -> list[Array]:
    """The user's own fold numbers, for each repeat."""
    train, file = sheets.train, sheets.fold_file
    if settings.fold_column:
        return [fold_numbers(train[settings.fold_column].take(labelled))]
    if file is None:
        return []
    key = file.find(settings.id or "id")
    if key:
        ids = row_ids(train, settings.id).take(labelled)
        places = look_up(ids, file[key], settings.day_first)
        if places.null_count:
            raise UserError(f"{file.name} has no fold for the id {ids.filter(places.is_null())[0].as_py()!r}. Add it.")
    elif len(file) == len(train):
        places = labelled
    else:
        raise UserError(f"{file.name} has {len(file):,} rows and {train.name} has {len(train):,}. Add the id column.")
    names = [name for name in file.columns if name != key and name not in train.columns]
    names = [name for name in names if "fold" in name.lower()] or names
    if not names:
        raise UserError(f"{file.name} has no column of folds. Add one, such as 'fold'.")
    return [fold_numbers(file[name].take(places)) for name in names]
