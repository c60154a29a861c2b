"""The content-addressed store: values named by their content, and records of which step gave which values."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NewType

import pyarrow as pa

from oofstack.competition.atomic import read_record, write_atomically, write_record
from oofstack.competition.formats import decode, encode
from oofstack.competition.hashing import digest

Ref = NewType("Ref", str)
"""A stored value's name: the digest of its content, and its format's suffix."""


@dataclass(frozen=True)
class Record:
    """A finished step."""

    name: str
    parts: dict[str, Ref]
    seconds: float = 0.0
    recipe: dict[str, str] = field(default_factory=dict)
    """A digest for each ingredient of the key, from which `status` tells what changed."""


def pack(value: object) -> tuple[Ref, bytes]:
    suffix, content = encode(value)
    return Ref(f"{digest(content)}.{suffix}"), content


class Store:
    """Any process may read. Only the one that holds the workspace's lock writes."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._sound: set[Ref] = set()

    def path(self, ref: Ref) -> Path:
        return self.folder / "values" / ref

    def put(self, value: object) -> Ref:
        return self.put_packed(*pack(value))

    def put_packed(self, ref: Ref, content: bytes) -> Ref:
        if not self.holds(ref):
            write_atomically(self.path(ref), content)
            self._sound.add(ref)
        return ref

    def get(self, ref: Ref) -> Any:
        return decode(ref.partition(".")[2], self._map(ref))

    def holds(self, ref: Ref) -> bool:
        """Whether the value is there and undamaged."""
        if ref not in self._sound and self.path(ref).exists() and ref.startswith(digest(memoryview(self._map(ref)))):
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
