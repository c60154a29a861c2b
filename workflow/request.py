"""What the user asked for, however they asked."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from oofstack.progress import Progress
from oofstack.workspace import Workspace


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
    force: tuple[str, ...] = ()
    progress: Progress = field(default_factory=Progress)
    started: float = field(default_factory=time.monotonic)
    """When the budget began to run."""

    @cached_property
    def workspace(self) -> Workspace:
        return Workspace.locate(self.data, self.folder, has_frames=self.frames is not None)

    @property
    def chosen(self) -> dict[str, Any]:
        return {**self.overrides, **({} if self.data is None else {"data": str(self.data)})}
