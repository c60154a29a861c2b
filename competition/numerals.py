"""Numbers as people write them: decimal commas, grouped thousands, currency signs, and words for "missing"."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oofstack.competition.arrays import Array
from oofstack.competition.cells import TEXT, Cells, Sheet, as_text, encoded, flags
from oofstack.competition.errors import UserError

ODD_SHARE = 0.05
"""The share of a column's cells that may be something else, while it is still one of numbers or of dates."""
_MISSING = r"(?i)^(na|n/a|n\.a\.|nan|nat|null|none|nil|missing|unknown|<na>|\\n|#.*[!?]|#n/a|[-–—?.]+)$"  # noqa: RUF001
_SPACE = r" \x{a0}\x{202f}'\x{2019}"
_STYLES = {
    mark: rf"^[+-]?(([1-9]\d{{0,2}}([{other}{_SPACE}]\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?\s?%?$"
    for mark, other in (".,", ",.")
}
_PREVIEW = 64


def says_missing(cells: Cells) -> Array:
    """(row,): whether a text cell is a word for "missing", which it means only among numbers or dates."""
    return flags(pc.match_substring_regex(cells, _MISSING))


def to_numbers(cells: Cells) -> tuple[Array, Array]:
    """(row,) int64 or float64, NaN where there is no number; and (row,) whether a cell holds something else."""
    none_odd = np.zeros(len(cells), dtype=bool)
    if cells.type in (pa.int64(), pa.float64()):
        return cells.to_numpy(zero_copy_only=False), none_odd
    cells = as_text(cells)
    for kind in (pa.int64(), pa.float64()):
        try:
            # A cast that fails is slow, so a few cells go first. It would also read 0x10 as sixteen.
            if not any("x" in (cell or "") for cell in cells[:_PREVIEW].to_pylist()) and cells[:_PREVIEW].cast(kind):
                return cells.cast(kind).to_numpy(zero_copy_only=False), none_odd
        except pa.ArrowInvalid:
            continue
    codes, values = encoded(cells)
    bare = _bare(values)
    fits = pc.match_substring_regex(bare, _STYLES["."] + r"|^[+-]?(?i:inf|infinity)$")
    digits = pc.replace_substring_regex(pc.if_else(fits, bare, None), rf"[,%\s{_SPACE}]", "")
    numbers = digits.cast(pa.float64()).to_numpy(zero_copy_only=False)
    numbers = np.where(flags(pc.ends_with(bare, "%")), numbers / 100, numbers)
    odd = ~flags(fits) & ~says_missing(values)
    return np.append(numbers, np.nan)[codes], np.append(odd, False)[codes]


def _bare(cells: Cells) -> Cells:
    """Without currency signs, and with the minus that accountants and typesetters spell otherwise."""
    cells = pc.utf8_normalize(cells, "NFKC")
    for pattern, replacement in (
        (rf"[{_SPACE}]?[$€£¥₹][{_SPACE}]?", ""),
        (r"^\x{2212}", "-"),
        (r"^([\d.,]+)-$", r"-\1"),
        (r"^\(([\d.,]+)\)$", r"-\1"),
    ):
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


def shows_decimal_point(cells: Cells) -> bool:
    """Whether some cell has a point that cannot be grouping thousands."""
    return bool(flags(pc.match_substring_regex(cells, r"\.(\d{1,2}|\d{4,})$|^-?0\.")).any())


def with_decimal_points(sheet: Sheet, fallback: str | None, *, points_are_doubtful: bool) -> Sheet:
    """Rewrite a sheet's decimal commas as points. One mark holds for a whole file, so any column can settle it."""
    texts = {name: cells for name, cells in sheet.columns.items() if cells.type == TEXT}
    if not points_are_doubtful and not any(flags(pc.match_substring(cells, ",")).any() for cells in texts.values()):
        return sheet
    readings = {name: _readings(cells) for name, cells in texts.items()}
    evidence = {marks for marks, _ in readings.values() if len(marks) == 1}
    evidence |= {"."} if len(texts) < len(sheet.columns) else set()  # what is numbers already has shown a point
    mark = evidence.pop() if len(evidence) == 1 else fallback
    for name, (marks, example) in readings.items():
        if mark is None and "," in marks and example and ("," in example or points_are_doubtful):
            raise UserError(
                f"Column {name!r} of {sheet.name} holds {example!r}, and the file leaves open which mark is the "
                "decimal one. Say so with --decimal , or --decimal ."
            )
    if mark != ",":
        return replace(sheet, decimal=mark)
    rewritten = {
        name: _to_points(texts[name]) for name, (marks, example) in readings.items() if "," in marks and example
    }
    return replace(sheet, columns=sheet.columns | rewritten, decimal=mark)


def _readings(cells: Cells) -> tuple[str, str | None]:
    """The decimal marks under which a column is one of numbers, and a cell whose value depends on the mark."""
    marked = cells.filter(pc.match_substring_regex(cells, r"[.,]\d")).unique()
    if not len(marked):
        return "", None
    values = cells.drop_null()[:10_000]
    values, marked = _bare(values.filter(~says_missing(values))), _bare(marked)
    misfits = {
        mark: (~flags(pc.match_substring_regex(marked, style))).mean()
        for mark, style in _STYLES.items()
        if (~flags(pc.match_substring_regex(values, style))).sum() <= ODD_SHARE * len(values)
    }
    marks = "".join(mark for mark, share in misfits.items() if share == min(misfits.values()) < 1)
    return marks, marked[0].as_py()


def _to_points(cells: Cells) -> Cells:
    fits = pc.match_substring_regex(_bare(cells), _STYLES[","])
    return pc.if_else(fits, pc.replace_substring(pc.replace_substring(cells, ".", ""), ",", "."), cells)
