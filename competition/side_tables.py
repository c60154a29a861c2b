"""Tables beside train and test, which are read only once a block asks for them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd
import pyarrow as pa

from oofstack.competition.cells import Sheet
from oofstack.competition.columns import type_column
from oofstack.competition.errors import UserError, unknown
from oofstack.competition.hashing import digest
from oofstack.competition.reading import read_sheet
from oofstack.competition.settings import Kind, Settings
from oofstack.competition.sources import DataFile
from oofstack.competition.steps import own_source
from oofstack.competition.store import Record, Ref, Store

_DIALECT = {"separator", "decimal", "encoding", "day_first", "columns"}


def content_digest(source: DataFile | Sheet) -> str:
    if isinstance(source, DataFile):
        return source.digest()
    sink = pa.BufferOutputStream()
    table = pa.table(source.columns)
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return digest(memoryview(sink.getvalue()), *sorted(source.categorical))


@dataclass(frozen=True)
class SideTables:
    store: Store
    settings: Settings
    sources: Mapping[str, DataFile | Sheet | None]
    """None for a table whose file is gone."""
    types: Mapping[str, Kind]
    """The types of the main tables' columns, which a side table's keys must share if joins are to work."""
    _read: dict[str, Ref] = field(default_factory=dict)

    def key(self, name: str) -> str:
        return digest("side table", name, self.settings.tables.get(name, ""))

    def get(self, name: str) -> Ref:
        if name not in self.sources:
            raise unknown("side table", name, self.sources)
        if name not in self._read:
            self._read[name] = self._find_or_read(name).parts["table"]
        return self._read[name]

    def _find_or_read(self, name: str) -> Record:
        source, record = self.sources[name], self.store.find(self.key(name))
        if source is None:
            if record is None:
                raise UserError(f"The side table {name!r} was never read, and its file is gone. Put the data back.")
            return record
        reading = digest(self.settings.model_dump_json(include=_DIALECT), repr(self.types), own_source("competition"))
        recipe = {"content": content_digest(source), "reading": reading}
        if record is None or record.recipe != recipe:
            record = Record(f"table {name}", {"table": self.store.put(self._typed(source))}, recipe=recipe)
            self.store.note(self.key(name), record)
        return record

    def _typed(self, source: DataFile | Sheet) -> pd.DataFrame:
        sheet = read_sheet(source, self.settings, self.types).spelt_as(self.types)
        columns = {}
        for name, cells in sheet.columns.items():
            shared: Kind | None = "category" if self.types.get(name) == "category" else None
            columns[name] = type_column(
                name, cells, self.settings.columns.get(name, shared), self.settings.day_first
            ).values
        return pd.DataFrame(columns, copy=False)
