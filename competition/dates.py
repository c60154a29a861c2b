"""Dates in their many spellings. Whether the day or the month comes first is settled per column, never per cell."""

import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from oofstack.competition.arrays import Array
from oofstack.competition.cells import Cells, as_text, encoded, flags
from oofstack.competition.errors import UserError
from oofstack.competition.numerals import ODD_SHARE, says_missing

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_YEAR_LAST = r"^(?P<first>\d{1,2})(?P<mark>[-/.])(?P<second>\d{1,2})[-/.](?P<year>\d{4}|\d\d)(?P<rest>$|[ T,].*)"
_CLOCK = r"([ T,]+(at )?\d{1,2}:?\d\d.{0,24})?$"
_DATE = (
    rf"(?i)^(\d{{4}}[-/.]\d{{1,2}}[-/.]\d{{1,2}}|(1[89]|2[01])\d\d[-/](0[1-9]|1[0-2])"
    rf"|\d{{1,2}}[-/]\d{{1,2}}[-/](\d\d){{1,2}}|\d{{1,2}}\.\d{{1,2}}\.(\d\d){{1,2}}|\d{{8}}T\d{{4,6}}Z?"
    rf"|([a-z]{{3,9}},? )?(\d{{1,2}}(st|nd|rd|th)?[-/ .]*{_MONTH}[-/ ,]*(\d\d){{1,2}}"
    rf"|{_MONTH}[- ]\d{{1,2}}(st|nd|rd|th)?[-, ]+\d{{4}})|{_MONTH}[- ]\d{{4}}|\d{{4}}[- ]{_MONTH}[- ]\d{{1,2}}){_CLOCK}"
)
_NO_DATE = np.datetime64("NaT", "ns")


def look_like_dates(cells: Cells) -> bool:
    if pa.types.is_timestamp(cells.type):
        return True
    values = as_text(cells.drop_null()[:2000])
    values = values.filter(~says_missing(values))
    return len(values) > 0 and flags(pc.match_substring_regex(values, _DATE)).mean() >= 1 - ODD_SHARE


def to_dates(name: str, cells: Cells, day_first: bool | None) -> tuple[Array, bool | None]:
    """(row,) naive UTC datetime64[ns], NaT where there is no date; and whether the day came first, if it mattered."""
    if pa.types.is_timestamp(cells.type):
        return _nanoseconds(pd.to_datetime(cells.to_pandas(), utc=True)), None
    codes, values = encoded(as_text(cells))
    values, day_first = _year_first(name, values, day_first)
    values = pc.replace_substring_regex(values, r"^(\d{4})(0[1-9]|1[0-2])$", r"\1-\2")
    texts = values.to_pandas()
    dates = _nanoseconds(pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce"))
    rest = np.flatnonzero(np.isnat(dates))
    rest = rest[flags(pc.match_substring_regex(values.take(rest), _DATE))]
    if len(rest):
        with warnings.catch_warnings(action="ignore"):  # a time zone's name that is not known is left out
            dates[rest] = _nanoseconds(pd.to_datetime(texts.iloc[rest], format="mixed", utc=True, errors="coerce"))
    return np.append(dates, _NO_DATE)[codes], day_first


def _nanoseconds(dates: pd.Series) -> Array:
    """Dates beyond the years 1678 to 2261, such as 9999-12-31, become missing."""
    naive = dates.dt.tz_localize(None)
    return np.array(naive.where(naive.dt.year.between(1678, 2261)), dtype="datetime64[ns]")


def _year_first(name: str, values: Cells, day_first: bool | None) -> tuple[Cells, bool | None]:
    """Rewrite 31/01/2024 and 1/31/24 as 2024-01-31."""
    parts = pc.extract_regex(values, _YEAR_LAST)
    matched = flags(parts.is_valid())
    if not matched.any():
        return values, None
    parts = parts.drop_null()
    first, second = (parts.field(field).cast(pa.int64()).to_numpy() for field in ("first", "second"))
    days_lead, months_lead = bool((first > 12).any()), bool((second > 12).any())
    if days_lead != months_lead:
        day_first = days_lead
    elif day_first is None and not months_lead and flags(pc.equal(parts.field("mark"), ".")).all():
        day_first = True  # no country puts the month first between dots
    elif day_first is None and (first != second).any():
        example = values.filter(matched)[int(np.argmax(first != second))].as_py()
        raise UserError(
            f"Column {name!r} holds {example!r}, and its other dates leave open whether the day or the month comes "
            "first. Set `day_first` to true or false."
        )
    values = pc.replace_substring_regex(values, _YEAR_LAST, r"\4-\3-\1\5@" if day_first else r"\4-\1-\3\5@")
    for pattern, replacement in ((r"^([0-5]\d|6[0-8])(-.*)@$", r"20\1\2"), (r"^(\d\d-.*)@$", r"19\1"), ("@$", "")):
        values = pc.replace_substring_regex(values, pattern, replacement)
    return values, day_first
