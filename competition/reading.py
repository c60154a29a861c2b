"""Files as people save them, read as sheets of cells."""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from oofstack.competition import limits
from oofstack.competition.cells import TEXT, Cells, Sheet, as_text, flags, from_frame, loosely, make_sheet
from oofstack.competition.errors import UserError
from oofstack.competition.numerals import shows_decimal_point, with_decimal_points
from oofstack.competition.settings import Settings
from oofstack.competition.sources import DataFile, named_file

_SEPARATORS = ",;\t|"
_HEAD_LINES = 60
_BATCH_BYTES = 2**25


@dataclass(frozen=True)
class _Record:
    start: int
    end: int
    """The lines that it spans, from 0, `end` excluded."""
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))


def read_table(path: Path, settings: Settings) -> pd.DataFrame:
    """A CSV or Parquet file as text cells, missing where empty, with decimal commas written as points."""
    sheet = read_sheet(named_file(Path(path)), settings, known=())
    return pa.table({name: as_text(cells) for name, cells in sheet.columns.items()}).to_pandas()


def read_sheet(source: DataFile | Sheet, settings: Settings, known: Iterable[str] | None = None) -> Sheet:
    """`known` is None for the training file. Other files' headers are found by those names, not by `header_row`."""
    if isinstance(source, Sheet):
        return source
    content = source.content()
    try:
        if content.startswith(b"PAR1") and content.endswith(b"PAR1"):
            return _read_parquet(source.name, content)
        return _read_text(source.name, content, settings, known)
    except UnicodeError:
        raise UserError(
            f"{source.name} is not {settings.encoding} text. Name its encoding, as in --encoding cp1252, "
            "or save it as CSV in UTF-8."
        ) from None
    except (pa.ArrowException, OSError, csv.Error) as error:
        raise UserError(f"{source.name} cannot be read as a table: {str(error)[:300]}. Save it again.") from None


def _read_parquet(name: str, content: bytes) -> Sheet:
    from pyarrow.parquet import ParquetFile

    file = ParquetFile(pa.BufferReader(content))
    limits.check_columns(name, file.metadata.num_columns)
    limits.check_size(name, file.metadata.num_rows * file.metadata.num_columns * 8)
    names = [column for column in file.schema_arrow.names if not column.startswith("__index_level_")]
    at_once = max(_BATCH_BYTES // max(8 * file.metadata.num_rows, 1), 1)
    tables = (file.read(names[start : start + at_once]) for start in range(0, len(names), at_once))
    return make_sheet(name, names, (column for table in tables for column in table.columns))


def _read_text(name: str, content: bytes, settings: Settings, known: Iterable[str] | None) -> Sheet:
    if settings.encoding != "utf-8" or not content.isascii():
        content = content.decode(settings.encoding).removeprefix("\ufeff").encode()
    lines = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8", newline="")
    head = list(islice(lines, _HEAD_LINES + (settings.header_row or 0)))
    if any("\0" in line for line in head):
        raise UserError(f"{name} holds NUL bytes. If it is UTF-16 text, give --encoding utf-16. If not, save it again.")
    header_row = settings.header_row if known is None else None
    stated = settings.separator or ""
    options = stated if any(stated in line for line in head) and stated else _SEPARATORS
    parsed = {separator: _records(head, separator, (header_row or 1) - 1) for separator in options}
    separator = max(parsed, key=lambda option: _regularity(parsed[option]))
    if not parsed[separator]:
        raise UserError(f"{name} is empty{' from `header_row` on' if header_row else ''}. It needs a header and rows.")
    header = parsed[separator][0] if header_row else _find_header(name, parsed[separator], known or ())
    limits.check_columns(name, len(header.cells))
    body = pa.py_buffer(content)[len("".join(head[: header.end]).encode()) :]
    quoted = b'"' in content
    # Where its spelling may matter, a column stays text: an id, one that a setting names, or under a doubtful mark.
    named = {*settings.columns, *(getattr(settings, key) or "" for key in ("id", "group", "query"))}
    spelt = set(map(loosely, [*named, header.cells[0]]))
    plain = len(body) > _BATCH_BYTES and separator != ";" and settings.decimal != ","
    free = [plain and loosely(cell) not in spelt and not loosely(cell).endswith("id") for cell in header.cells]
    columns = _columns(_batches(name, body, separator, header, quoted), free)
    sheet = _without_empty_rows(make_sheet(name, header.cells, columns))
    if quoted or separator != ",":
        sheet = with_decimal_points(sheet, settings.decimal, points_are_doubtful=separator == ";")
    skipped = [record for record in parsed[separator] if record.start < header.start]
    notes = [f"{name}: the header is on line {header.start + 1}; the lines above it are skipped."] if skipped else []
    if sheet.decimal == ",":
        notes.append(f"{name}: commas are read as decimal marks.")
    return replace(sheet, notes=tuple(notes))


def _records(lines: list[str], separator: str, first: int) -> list[_Record]:
    """The records from line `first` on that are not blank."""
    csv.field_size_limit(max(csv.field_size_limit(), 4 * limits.CELL_BYTES))
    reader = csv.reader(lines[first:], delimiter=separator)
    records, start = [], first
    for cells in reader:
        records.append(_Record(start, first + reader.line_num, [cell.strip() for cell in cells]))
        start = records[-1].end
    return [record for record in records if record.filled]


def _usual_width(records: list[_Record]) -> int:
    counts = Counter(len(record.cells) for record in records)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _regularity(records: list[_Record]) -> tuple[float, int]:
    """The share of records that a separator cuts into the usual number of cells, and that number."""
    width = _usual_width(records)
    if width < 2:
        return 0.0, 0
    return sum(len(record.cells) == width for record in records) / len(records), width


def _find_header(name: str, records: list[_Record], known: Iterable[str]) -> _Record:
    """The first record of the usual width that names known columns, or else that is mostly filled."""
    width, names = _usual_width(records), set(map(loosely, known))
    full = [record for record in records if len(record.cells) == width]
    most = max(record.filled for record in full)
    for record in full if names else ():
        if 2 * len(names.intersection(map(loosely, record.cells))) > min(record.filled, len(names)) and most > 1:
            return record
    # A header may leave its first cell empty, as a saved index does. A title fills only the first few.
    header = next(record for record in full if 2 * record.filled > most or (record.cells[-1] and width == 2))
    for record in records:
        if record.start < header.start and record.filled >= max(width - 1, 3):
            raise UserError(
                f"Line {record.start + 1} of {name} has {len(record.cells)} cells, and the rows below it have {width}. "
                "Give every column a name, or say which line is the header with --header-row."
            )
    return header


def _batches(name: str, body: pa.Buffer, separator: str, header: _Record, quoted: bool) -> Iterator[pa.RecordBatch]:
    names = [str(position) for position in range(len(header.cells))]
    if not body.size:
        return
    ragged = []

    def judge(row: Any) -> str:
        if row.text.strip(f" \t\x1a{separator}"):
            ragged.append(row)
            return "error"
        return "skip"

    try:
        yield from pyarrow.csv.open_csv(
            pa.BufferReader(body),
            # One thread: the caller's budget of cores is not ours to spend, and a faulty row then has a number.
            pyarrow.csv.ReadOptions(column_names=names, block_size=_BATCH_BYTES, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=quoted, invalid_row_handler=judge),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, TEXT), check_utf8=False),
        )
    except pa.ArrowInvalid:
        if not ragged:
            raise
        raise UserError(
            f"Row {ragged[0].number} of {name} has {ragged[0].actual_columns} cells where the header has {len(names)}: "
            f"{ragged[0].text[:80]!r}. Mend that row, or check --separator and --header-row."
        ) from None


def _columns(batches: Iterable[pa.RecordBatch], free: list[bool]) -> Iterator[Cells]:
    """Of the columns that are `free` to, those of plain measurements become numbers at once, at a third of the size."""
    pieces: list[list[Cells]] = [[] for _ in free]
    for batch in batches:
        for own, cells, may in zip(pieces, batch.columns, free, strict=True):
            numbers = _measurements(cells, first=not own) if may and (not own or own[-1].type != TEXT) else None
            own.append(cells if numbers is None else numbers)
    while pieces:
        own = pieces.pop(0)
        numeric = own and own[-1].type != TEXT
        yield pa.chunked_array(own if numeric else map(as_text, own), pa.float64() if numeric else TEXT)


def _measurements(cells: Cells, *, first: bool) -> Cells | None:
    """The cells as numbers, if all are finite ones or empty. The `first` must have more fractions than classes can."""
    cells = pc.if_else(pc.equal(cells, ""), None, cells)
    try:
        cells[:64].cast(pa.float64())  # a cast that fails is slow
        numbers = cells.cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    known = numbers.drop_null().to_numpy()
    if first and (len(np.unique(known[known % 1 > 0])) <= limits.CLASSES or not shows_decimal_point(cells[:1000])):
        return None
    return numbers if (np.abs(known) < 2**53).all() else None


def _without_empty_rows(sheet: Sheet) -> Sheet:
    if not all(cells.null_count for cells in sheet.columns.values()):
        return sheet
    filled = np.logical_or.reduce([flags(cells.is_valid()) for cells in sheet.columns.values()])
    return sheet.take(np.flatnonzero(filled))


def open_source(name: str, source: Path | str | pd.DataFrame) -> DataFile | Sheet:
    return named_file(Path(source)) if isinstance(source, Path | str) else from_frame(name, source)
