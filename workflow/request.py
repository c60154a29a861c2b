"""What the user asked for, however they asked."""

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from oofstack.progress import Progress
from oofstack.workspace import Workspace


def locate_data(named: str | os.PathLike[str] | None) -> tuple[Path | None, dict[str, Any]]:
    """The data's absolute path, or for `kaggle:SLUG` the setting that has it downloaded."""
    if named is None:
        return None, {}
    if str(named).startswith("kaggle:"):
        return None, {"kaggle": str(named).removeprefix("kaggle:")}
    return Path(named).expanduser().resolve(), {}


def locate_files(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings, with a file that lies in the working folder named in full. Others are looked for in the data."""
    named = {key: Path(str(settings[key])) for key in ("original", "fold_file") if key in settings}
    return {**settings, **{key: str(path.resolve()) for key, path in named.items() if path.is_file()}}


@dataclass(frozen=True)
class Request:
    data: Path | None = None
    """An absolute path. None for DataFrames, or for the data that the workspace names."""
    folder: Path | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    """Settings that take the place of competition.toml's, and are recorded there."""
    frames: Mapping[str, Any] | None = None
    members: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Members whose settings hold Python objects, which competition.toml cannot."""
    jobs: int | None = None
    cluster: str | None = None
    """The address of a Dask scheduler."""
    force: tuple[str, ...] = ()
    progress: Progress = field(default_factory=Progress)
    started: float = field(default_factory=time.monotonic)
    """When the budget began to run."""

    @cached_property
    def workspace(self) -> Workspace:
        unfiled = self.overrides.get("kaggle", "competition" if self.frames else None)
        return Workspace.locate(self.data, self.folder, self.data.name.partition(".")[0] if self.data else unfiled)

    @property
    def chosen(self) -> dict[str, Any]:
        return {**self.overrides, **({} if self.data is None else {"data": str(self.data)})}
