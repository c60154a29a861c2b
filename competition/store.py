"""The content-addressed store: values named by their content, and records of which step gave which values."""

import uuid
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NewType

import pandas as pd
import pyarrow as pa

from oofstack.competition.atomic import PARTIAL, read_record, write_atomically, write_record
from oofstack.competition.formats import decode, encode, write_frame
from oofstack.competition.hashing import digest, file_digest

Ref = NewType("Ref", str)
"""A stored value's name: the digest of its content, and its format's suffix."""
LARGE_CELLS = 2_000_000
FOLDS = "folds"
"""The name of the records that are never cleaned away, since they might not come out the same again."""


@dataclass(frozen=True)
class Record:
    """A finished step."""

    name: str
    parts: dict[str, Ref]
    seconds: float = 0.0
    recipe: dict[str, str] = field(default_factory=dict)
    """A digest for each ingredient of the key, from which `status` tells what changed."""


class Store:
    """Any process may read. Only the one that holds the workspace's lock gives a file its name."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._sound: set[Ref] = set()

    def path(self, ref: Ref) -> Path:
        return self.folder / "values" / ref

    def put(self, value: object) -> Ref:
        return self.put_packed(*self.pack(value))

    def pack(self, value: object) -> tuple[Ref, bytes | Path]:
        """A value's name and content. A large frame goes to a temporary file, since each copy in memory would tell."""
        if not isinstance(value, pd.DataFrame) or value.size < LARGE_CELLS:
            suffix, content = encode(value)
            return Ref(f"{digest(content)}.{suffix}"), content
        partial = self.partial(uuid.uuid4().hex)
        try:
            with pa.OSFile(str(partial), "wb") as sink:
                write_frame(value, sink)
        except BaseException:
            partial.unlink(missing_ok=True)
            raise
        return Ref(f"{file_digest(partial)}.arrow"), partial

    def partial(self, name: str) -> Path:
        """Where to write a value's content before it has its name."""
        (self.folder / "values").mkdir(parents=True, exist_ok=True)
        return self.folder / "values" / f".{name}{PARTIAL}"

    def put_packed(self, ref: Ref, content: bytes | Path) -> Ref:
        if isinstance(content, Path):
            content.replace(self.path(ref))
        elif not self.holds(ref):
            write_atomically(self.path(ref), content)
        self._sound.add(ref)
        return ref

    def get(self, ref: Ref) -> Any:
        return decode(ref.partition(".")[2], self._map(ref))

    def holds(self, ref: Ref) -> bool:
        """Whether the value is there and undamaged."""
        if ref not in self._sound and self.path(ref).exists() and ref.startswith(file_digest(self.path(ref))):
            self._sound.add(ref)
        return ref in self._sound

    def find(self, key: str) -> Record | None:
        """The step of this key, if it has finished and all its values are sound."""
        record = self._read_record(self._record_path(key))
        return record if record and all(map(self.holds, record.parts.values())) else None

    def note(self, key: str, record: Record) -> None:
        write_record(self._record_path(key), asdict(record))

    def records(self) -> Iterator[Record]:
        """Every sound record, the oldest first."""
        paths = sorted((self.folder / "steps").glob("*.json"), key=lambda path: path.stat().st_mtime_ns)
        return filter(None, map(self._read_record, paths))

    def keep_only(self, keys: Iterable[str], refs: Iterable[Ref]) -> int:
        """Delete all but these steps, their values and these other values. Returns the bytes freed."""
        kept = {self._record_path(key) for key in keys}
        kept |= {path for path in self.folder.glob("steps/*") if (one := self._read_record(path)) and one.name == FOLDS}
        records = filter(None, map(self._read_record, kept))
        kept |= {self.path(ref) for ref in [*refs, *(ref for record in records for ref in record.parts.values())]}
        freed = 0
        for path in [*self.folder.glob("steps/*"), *self.folder.glob("values/*")]:
            if path not in kept:
                freed += path.stat().st_size
                path.unlink()
        self._sound.clear()
        return freed

    def _map(self, ref: Ref) -> pa.Buffer:
        with pa.memory_map(str(self.path(ref))) as file:
            return file.read_buffer()

    def _record_path(self, key: str) -> Path:
        return self.folder / "steps" / f"{key}.json"

    @staticmethod
    def _read_record(path: Path) -> Record | None:
        content = read_record(path)
        return None if content is None else Record(**content)
