"""Tables of text, and the other parts that a section of the page is made of."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from oofstack.display import spell
from oofstack.report.charts import Chart

_NUMBER = re.compile(r"([-+]?[\d,.]+(e[-+]\d+)?%?)?")


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: list[list[str]]
    folded: str = ""
    """The line behind which it is folded away, if it is."""

    @property
    def numeric(self) -> list[bool]:
        return [all(map(_NUMBER.fullmatch, column)) for column in zip(*self.rows, strict=True)]


Data: TypeAlias = Mapping[str, Any]
Parts: TypeAlias = Iterator[str | Table | Chart]


def tables(header: Sequence[str], rows: Iterable[Sequence[Any]], most: int = 12) -> Iterator[Table]:
    """Rows beyond the first `most` are folded away. There is no table without rows."""
    cells = [[spell(value, name) for value, name in zip(row, header, strict=True)] for row in rows]
    if cells:
        yield Table(header, cells[:most])
    if cells[most:]:
        yield Table(header, cells[most:], f"{len(cells) - most:,} more")


def rough(value: float) -> str:
    """To two figures."""
    return spell(float(f"{value:.2g}"))


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"
