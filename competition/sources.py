"""Where tables come from: a folder, a zip or a lone file. Zips are read in memory and never unpacked to disk."""

import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from oofstack.competition import limits
from oofstack.competition.errors import UserError, listing, unknown
from oofstack.competition.hashing import file_digest
from oofstack.competition.settings import Settings

_SUFFIX = re.compile(r"\.(csv|tsv|parquet|pq)(\.gz|\.zip)?$", re.IGNORECASE)
_ROLES = {
    "sample": (r"sample.?submission", r".*(submission|sample.?sub).*"),
    "train": (r"train", r"(.*[^a-z])?train.*"),
    "test": (r"test", r"(.*[^a-z])?test.*"),
}
FILE_KEYS = (*_ROLES, "join", "original", "fold_file")
_CHUNK = 2**24


@dataclass(frozen=True)
class DataFile:
    path: Path
    entry: str | None = None
    """Its name inside the zip at `path`."""

    @property
    def name(self) -> str:
        return PurePosixPath(self.entry).name if self.entry else self.path.name

    @property
    def stem(self) -> str:
        return _SUFFIX.sub("", self.name)

    def digest(self) -> str:
        with self._faults():
            return f"{file_digest(self.path)} {self.entry}"

    def content(self) -> bytes:
        """Unpacked. Sizes are counted as it is read, since an archive can misstate them."""
        with self._faults(), ExitStack() as stack:
            file: Any = stack.enter_context(self.path.open("rb"))
            if self.entry:
                archive = zipfile.ZipFile(file)
                limits.check_size(self.name, archive.getinfo(self.entry).file_size)
                file = stack.enter_context(archive.open(self.entry))
            else:
                limits.check_size(self.name, self.path.stat().st_size)
            if self.name.lower().endswith(".zip"):
                archive = zipfile.ZipFile(file)
                entries = _table_entries(archive)
                if len(entries) != 1:
                    raise UserError(f"{self.name} should hold one table, and holds {len(entries)}. Unpack it.")
                file = stack.enter_context(archive.open(entries[0]))
            elif self.name.lower().endswith(".gz"):
                file = stack.enter_context(gzip.open(file))
            content = io.BytesIO()
            while content.write(file.read(_CHUNK)):
                limits.check_size(self.name, content.tell())
            return content.getvalue()

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise UserError(f"There is no file {self.path}. Check the path.") from None
        except (OSError, EOFError, zipfile.BadZipFile, zlib.error, RuntimeError) as error:
            raise UserError(f"{self.name} cannot be read: {error}. Download or save it again.") from None


def _is_answer_key(name: str) -> bool:
    return bool(re.search("(?<!re)solution", PurePosixPath(name).name, re.IGNORECASE))


def _is_table(name: str) -> bool:
    return bool(_SUFFIX.search(name)) and not PurePosixPath(name).name.startswith(".") and not _is_answer_key(name)


def _table_entries(archive: zipfile.ZipFile) -> list[str]:
    return sorted(filter(_is_table, archive.namelist()))


def list_tables(data: Path) -> list[DataFile]:
    if data.is_dir():
        paths = [path for path in sorted(data.iterdir()) if _is_table(path.name) and path.is_file()]
        archives = list(data.glob("*.zip"))
        inner = archives or [path for path in data.iterdir() if path.is_dir() and not path.name.startswith((".", "_"))]
        return list_tables(inner[0]) if not paths and len(inner) == 1 else [DataFile(path) for path in paths]
    if data.suffix.lower() != ".zip":
        return [named_file(data)]
    try:
        with zipfile.ZipFile(data) as archive:
            return [DataFile(data, entry) for entry in _table_entries(archive)]
    except (OSError, zipfile.BadZipFile) as error:
        raise UserError(f"{data} cannot be read: {error}. Download it again.") from None


def named_file(path: Path) -> DataFile:
    if _is_answer_key(path.name):
        raise UserError(f"{path.name} looks like an answer key, and those are never read. If it is not, rename it.")
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name a CSV or Parquet file.")
    return DataFile(path)


def locate(name: str, tables: list[DataFile], data: Path | None, workspace: Path) -> DataFile:
    """A file that a setting names: within the data, else within the workspace, or by its absolute path."""
    for file in tables:
        if name in (file.name, file.entry):
            return file
    folders = [data if data.is_dir() else data.parent] if data else []
    for folder in [*folders, workspace]:
        if (path := folder / Path(name).expanduser()).is_file():
            return named_file(path)
    raise unknown("file", name, [file.name for file in tables])


def choose_files(settings: Settings, tables: list[DataFile], workspace: Path) -> dict[str, DataFile]:
    """The file for each setting that names one. Train, test and sample are otherwise known by their names."""
    named = {key: getattr(settings, key) for key in FILE_KEYS}
    files = {key: locate(name, tables, settings.data, workspace) for key, name in named.items() if name}
    if settings.data is None:
        return files
    declared = set(settings.tables.values())
    free = [file for file in tables if file not in files.values() and file.name not in declared]
    if len(tables) == 1 and free and "train" not in files and free[0].stem.lower() != "test":
        return {**files, "train": free[0]}
    for role, patterns in _ROLES.items():
        matches = ([file for file in free if re.fullmatch(pattern, file.stem.lower())] for pattern in patterns)
        found = next(filter(None, matches), []) if named[role] is None else []
        if len(found) > 1:
            raise UserError(f"The {role} file could be {listing(file.name for file in found)}. Name it with --{role}.")
        if found:
            files[role] = found[0]
            free.remove(found[0])
    if "train" not in files:
        seen = listing(file.name for file in tables) or "no CSV or Parquet file"
        raise UserError(f"{settings.data} has no train.csv or the like: it holds {seen}. Name the file with --train.")
    if named["join"] is None and "sample" in files and "test" not in files and len(free) == 1:
        files["join"] = free[0]
    return files
