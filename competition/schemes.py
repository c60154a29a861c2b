"""Which fold scheme suits a competition: the one that parts the training rows as the test rows are parted from them."""

import math
import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from oofstack.competition.arrays import Array
from oofstack.competition.choices import Choices
from oofstack.competition.errors import UserError
from oofstack.competition.folds import Scheme
from oofstack.competition.settings import Settings
from oofstack.competition.truth import Truth

_TIME_NAME = re.compile(r"(?i:date|time|day|week|month|year|period|epoch|^(t|ts|era|step|hour|quarter)$)|DT$")
_BY_CHANCE = math.log(1e-6)
"""A sign counts only if a random split would show it less often than this."""


def choose_scheme(
    choices: Choices, train: pd.DataFrame, test: pd.DataFrame | None, kinds: Mapping[str, str], truth: Truth
) -> None:
    """Settle `scheme`, and `time` or `group` where the test rows call for one."""
    settings = choices.settings
    if settings.fold_column or settings.fold_file:
        choices.infer("scheme", "own", "the folds are given")
    elif test is not None and not (settings.time or settings.group or settings.query):
        _follow_test_rows(choices, train, test, kinds)
    settings = choices.settings
    if settings.time:
        choices.infer("scheme", "time", f"folds run forward along {settings.time!r}")
    elif whole := settings.group or settings.query:
        scheme = "stratified_group" if truth.classes else "group"
        choices.infer("scheme", scheme, f"each value of {whole!r} stays within one fold")
    elif truth.classes:
        choices.infer("scheme", "stratified", "each fold keeps the classes' shares")
    choices.infer("scheme", "plain", "nothing calls for groups or an order in time")
    _check(choices.settings, truth)


def _follow_test_rows(choices: Choices, train: pd.DataFrame, test: pd.DataFrame, kinds: Mapping[str, str]) -> None:
    settings = choices.settings
    times, groups = {}, {}
    for (name, before), (_, after) in zip(train.items(), test.items(), strict=True):
        if kinds[name] == "text":
            continue
        old, new = _known_values(before), _known_values(after)
        if not len(old) or not len(new):
            continue
        later = kinds[name] != "category" and new.min() >= old.max() and new.max() > old.max()
        if not later and (old.dtype.kind == "f" or np.isin(new[:20], old).any()):
            continue
        values, counts = np.unique(old, return_counts=True)
        if len(values) < 2 * settings.folds:
            continue
        repeated = len(values) <= len(old) / 2
        timely = kinds[name] == "date" or bool(_TIME_NAME.search(name))
        counter = kinds[name] == "number" and _counts_rows(values, len(old), is_id=name == settings.id and not timely)
        ordered = not repeated and bool((old[1:] >= old[:-1]).all())
        orders = math.lgamma(len(old) + 1) + math.lgamma(len(new) + 1) - math.lgamma(len(old) + len(new) + 1)
        if later and (timely or ordered) and not counter and len(old) == len(before) and orders < _BY_CHANCE:
            times[name] = (kinds[name] == "date", timely, len(values))
        # A random test row has a value of its own about as often as a training row does.
        unseen = len(new) * math.log((np.count_nonzero(counts == 1) + 1) / len(old))
        if repeated and unseen < _BY_CHANCE and not np.isin(new, values).any():
            groups[name] = len(values)
    if times and settings.scheme in (None, "time"):
        choices.infer("time", max(times, key=times.__getitem__), "every test row comes after the training rows")
    elif groups and settings.scheme in (None, "group", "stratified_group"):
        choices.infer("group", min(groups, key=groups.__getitem__), "its values repeat, and no test row shares one")


def _known_values(column: pd.Series) -> Array:
    """Categories as their codes, and whole numbers as integers."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes = column.array.codes
        return np.asarray(codes[codes >= 0])
    values = column.to_numpy()
    if values.dtype.kind == "i":
        return np.asarray(values)
    values = values[~np.isnan(values)]
    whole = values.dtype.kind == "f" and (values == np.rint(values)).all() and (np.abs(values) < 2**53).all()
    return np.asarray(values.astype(np.int64) if whole else values)


def _counts_rows(values: Array, rows: int, *, is_id: bool) -> bool:
    """Whether sorted distinct `values` number the rows, perhaps with gaps where some were left out."""
    if len(values) < rows or values.dtype.kind != "i":
        return False
    steps = np.diff(values)
    return is_id or bool(np.median(steps) <= 3 or (steps == steps[0]).all())


def _check(settings: Settings, truth: Truth) -> None:
    scheme, grouped = settings.scheme, settings.group or settings.query
    given = settings.fold_column or settings.fold_file
    faults = {
        "needs --time COLUMN": scheme == "time" and not settings.time,
        "needs --group COLUMN": scheme in ("group", "stratified_group") and not grouped,
        "needs one of --fold-column and --fold-file": scheme == "own"
        and bool(settings.fold_column) == bool(settings.fold_file),
        "would ignore the folds that are given": scheme != "own" and given,
        "would split groups or queries": scheme in ("plain", "stratified", "binned") and grouped,
        "would ignore `time`": scheme not in ("time", "own") and settings.time,
        "needs classes (for a number, use 'binned')": scheme == "stratified" and not truth.classes,
        "gives the same folds each time, so `repeats` must be 1": scheme in ("time", "own") and settings.repeats > 1,
        "cannot have a `holdout`": scheme == "own" and settings.holdout,
        "has no `time` in which to leave a `gap`": settings.gap and not settings.time,
    }
    for fault, present in faults.items():
        if present:
            raise UserError(f"The fold scheme {scheme!r} {fault}. Change that, or choose another --scheme.")


def unit_codes(column: pd.Series) -> Array:
    """(row,): an integer per value, in order of appearance. A row with no value is a unit of its own."""
    codes, values = pd.factorize(column)
    return np.asarray(np.where(codes < 0, len(values) + np.cumsum(codes < 0) - 1, codes), dtype=np.int64)


def make_scheme(settings: Settings, rows: pd.DataFrame, own_rows: int) -> Scheme:
    """Over the training rows and the extra ones after them. An extra row with no time comes before all others."""
    whole = settings.group or settings.query
    groups = unit_codes(rows[whole]) if whole else None
    if not settings.time:
        return Scheme(groups)
    column = rows[settings.time]
    if column.dtype.kind not in "Mif":
        raise UserError(f"The time column {settings.time!r} holds neither dates nor numbers. Check it, or `columns`.")
    missing = column.isna().to_numpy()
    if missing[:own_rows].any():
        count = missing[:own_rows].sum()
        raise UserError(f"The time column {settings.time!r} is empty in {count:,} training rows. Fill or remove them.")
    gap = _gap(settings, dates=column.dtype.kind == "M")
    times = column.to_numpy().view(np.int64) if column.dtype.kind == "M" else column.to_numpy()
    times = np.where(missing, times[~missing].min() - math.ceil(gap) - 1, times)
    if settings.query:
        times = pd.Series(times).groupby(unit_codes(rows[settings.query])).transform("max").to_numpy()
    return Scheme(groups, times, gap)


def _gap(settings: Settings, *, dates: bool) -> float:
    """In the units of the times: nanoseconds for dates, where a plain number means days."""
    spelt = str(settings.gap or 0)
    try:
        plain = re.fullmatch(r"[-+\d.e]+", spelt) or not dates
        gap = (
            float(spelt) * (86_400e9 if dates else 1) if plain else float(pd.Timedelta(re.sub("d$", "D", spelt)).value)
        )
    except ValueError:
        gap = -1.0
    if not 0 <= gap < math.inf:
        raise UserError(
            f'`gap` cannot be {settings.gap!r}. Give a number from 0 up, or for dates a span such as "12h".'
        )
    return gap
