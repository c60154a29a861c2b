"""A workspace's folder: where it is, its format, its lock, and which of its files are ours to replace."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from oofstack.competition.atomic import PARTIAL, read_record, write_atomically, write_record
from oofstack.competition.errors import UserError
from oofstack.competition.hashing import digest

FORMAT = 1
SETTINGS, BLOCKS = "competition.toml", "blocks.py"
SUBMISSION, SUMMARY, REPORT = "submission.csv", "summary.json", "report.html"


@dataclass(frozen=True)
class Workspace:
    folder: Path

    @classmethod
    def locate(cls, data: Path | None, given: Path | None, name: str | None) -> "Workspace":
        """`name` is that of the competition, if the user has given one in any form."""
        if given is not None:
            folder = given
        elif Path(SETTINGS).exists() or name is None:
            folder = Path()
        else:
            folder = Path(f"{Path(name).name}-oofstack")
        folder = folder.expanduser().resolve()
        if data is not None and not data.exists():
            raise UserError(f"There is no folder or file {data}. Give the competition's folder, or its zip.")
        if data is not None and folder.is_relative_to(data):
            raise UserError(f"The workspace {folder} is inside the data, which is never written to. Use --workspace.")
        if folder.is_file():
            raise UserError(f"The workspace {folder} is a file. Name a folder with --workspace.")
        if name is None and not (folder / SETTINGS).exists():
            raise UserError(f"There is no {SETTINGS} in {folder}. Name the data, or a workspace with --workspace.")
        return cls(folder)

    @property
    def private(self) -> Path:
        return self.folder / ".oofstack"

    def check_format(self) -> None:
        path = self.private / "format.json"
        stated = re.search(rb"\d+", path.read_bytes()) if path.exists() else None
        found = int(stated[0]) if stated else FORMAT
        if found > FORMAT:
            raise UserError(
                f"The workspace {self.folder} has the newer format {found}, and this is {FORMAT}. Upgrade oofstack."
            )

    @contextmanager
    def locked(self, tell: Callable[[str], None]) -> Iterator[None]:
        """One command at a time, so that two neither corrupt the store nor compete for the cores."""
        from filelock import FileLock, Timeout

        self.check_format()
        self.private.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.private / "lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            tell(f"Waiting for another oofstack command in {self.folder}")
            lock.acquire()
        try:
            write_atomically(self.private / "format.json", json.dumps({"format": FORMAT}))
            if not (self.private / ".gitignore").exists():
                write_atomically(self.private / ".gitignore", "*\n")
            for folder in (self.folder, self.folder / "submissions", self.private, *self.private.glob("*/")):
                for leftover in folder.glob(f".*{PARTIAL}"):
                    leftover.unlink()
            yield
        finally:
            lock.release()

    def read(self, name: str, default: Any = None) -> Any:
        """One of our own JSON records."""
        record = read_record(self.private / f"{name}.json")
        return default if record is None else record

    def read_all(self, folder: str) -> list[Any]:
        return list(filter(None, map(read_record, sorted((self.private / folder).glob("*.json")))))

    def write(self, name: str, record: object) -> None:
        write_record(self.private / f"{name}.json", record)

    def forget_receipt(self) -> None:
        """Make the next run look at the store again, as it must once damage has been found there."""
        (self.private / "receipt.json").unlink(missing_ok=True)

    def check_results(self) -> None:
        """Refuse, before any work, a folder where a file of the user's has the name of one of our results."""
        if any((self.private / "snapshots").glob("*")):
            return
        for name in (SUBMISSION, SUMMARY, REPORT):
            if (self.folder / name).exists():
                raise UserError(
                    f"{self.folder / name} was not written by oofstack. Move it, or use another --workspace."
                )

    def wrote(self, path: Path) -> bool:
        return self._title(path) in self.read("written", {})

    def _title(self, path: Path) -> str:
        return str(path.relative_to(self.folder) if path.is_relative_to(self.folder) else path)

    def write_result(self, name: str | Path, content: bytes, tell: Callable[[str], None]) -> Path:
        """Replace one of our results. One that the user has changed is first set aside under another name."""
        path, written = self.folder / name, self.read("written", {})
        name = self._title(path)
        old = digest(path.read_bytes()) if path.exists() else None
        if old is not None and old != digest(content) and old not in written.get(name, []):
            names = (path.with_stem(f"{path.stem}-edited-{number}") for number in count(1))
            aside = path.rename(next(other for other in names if not other.exists()))
            tell(f"{name} was not as oofstack left it, so it is kept as {aside.name}.")
            old = None
        if old != digest(content):
            self.write("written", written | {name: [old, digest(content)]})  # either is there after a kill
            write_atomically(path, content)
        return path
