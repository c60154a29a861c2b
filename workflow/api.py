"""The Python interface. It only delegates to the stages, as the command line does."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oofstack.competition.errors import UserError
from oofstack.display import Result
from oofstack.launch import launch
from oofstack.progress import Progress
from oofstack.request import Request, locate_data, locate_files

if TYPE_CHECKING:
    import pandas as pd

    from oofstack.stages.features import FoldFrames

Names = str | Sequence[Any] | None
"""One name or several. A block may stand for its name."""


class Competition:
    """A competition and its workspace.

    `data` is a folder, a zip, a table or "kaggle:SLUG", or the training DataFrame, with `test=`, `sample=` and
    `tables=` as DataFrames too. Other keywords are competition.toml's keys. Methods return what `--json` would print.
    """

    def __init__(
        self,
        data: Any = None,
        *,
        workspace: str | os.PathLike[str] | None = None,
        jobs: int | None = None,
        cluster: str | None = None,
        quiet: bool = False,
        **settings: Any,
    ) -> None:
        if "sample_submission" in settings:
            settings["sample"] = settings.pop("sample_submission")
        frames = _take_frames(data, settings)
        path, source = locate_data(data if isinstance(data, str | os.PathLike) else None)
        settings = source | settings
        asked = Request(path, None if workspace is None else Path(workspace), _plain_settings(settings), frames or None)
        self._request = replace(
            asked, folder=asked.workspace.folder, jobs=jobs, cluster=cluster, progress=Progress(quiet)
        )

    @property
    def workspace(self) -> Path:
        return self._request.workspace.folder

    def init(self) -> Result:
        """Write competition.toml, blocks.py and a Makefile, and train nothing."""
        return self._show("init", "init.init")

    def run(self, *, force: Names = None, **settings: Any) -> Result:
        """Everything: features, models, the ensemble, the submission and the report. `settings` hold from now on."""
        overrides = {**self._request.overrides, **_plain_settings(settings)}
        summary = launch("run.run", replace(self._fresh(), overrides=overrides, force=tuple(_names(force) or ())))
        self._request = replace(self._request, overrides=overrides)
        return Result("run", summary)

    def features(self, blocks: Names = None, fold: int | None = 0) -> "FoldFrames":
        """The fitting, validation and test frames as a fold's members see them. `fold=None` fits on all rows."""
        frames: FoldFrames = launch("features.frames", self._fresh(), _names(blocks), fold)
        return frames

    def found(self, pin: Names = None, *, blocks: Names = None) -> Result:
        """Compute the blocks and list what the search kept. `pin` keeps found features as a block."""
        return self._show("features", "features.features", _names(blocks), _names(pin) or ())

    def train(
        self,
        model: str | None = None,
        *,
        name: str | None = None,
        blocks: Names = None,
        source: str | None = None,
        **settings: Any,
    ) -> Result:
        """Train all members, or add one: of a family, or from the snapshot `source`."""
        options = {"name": name, "blocks": _names(blocks), "settings": settings, "source": source}
        return self._adding("train", "train.train", model, **options)

    def diagnose(self, order: str = "target") -> Result:
        return self._show("diagnose", "ensembles.diagnose", order)

    def blend(self, members: Names = None, *, name: str = "blend", method: str = "blend", **options: Any) -> Result:
        """Other keywords are those of competition.toml's [ensemble], such as `weights`."""
        return self._show("blend", "ensembles.combine", name, _names(members), {"method": method, **options})

    def stack(self, members: Names = None, *, name: str = "stack", method: str | None = None, **options: Any) -> Result:
        """`method` is the stacker's family. Other keywords are those of [ensemble], such as `passthrough`."""
        return self._show("stack", "ensembles.stack", name, _names(members), method, options)

    def submission(self, source: str | None = None) -> Result:
        """Write submission.csv, from today's members or from a kept ensemble, a member or a snapshot."""
        return self._show("submission", "run.submission", source)

    def predict(self, rows: "pd.DataFrame | str | os.PathLike[str]", *, without: Names = None) -> "pd.DataFrame":
        """New rows' answers, in the submission's shape."""
        return launch("predict.predict", self._fresh(), _source(rows), _names(without) or ())

    def report(self) -> Result:
        """Write the full report, with the analyses that need more training."""
        return self._show("report", "report.report")

    def ablate(
        self,
        blocks: Names = None,
        *,
        columns: Names = None,
        candidates: bool = False,
        settings: Mapping[str, Any] = {},
        members: Names = None,
        compare: Names = None,
        model: str | None = None,
        quick: bool = False,
        repeats: int | None = None,
        history: bool = False,
    ) -> Result:
        """Did it help? By default, each block is left out in turn."""
        named = {"columns": columns, "members": members, "compare": compare}
        subjects = {key: _names(value) or [] for key, value in named.items()} | {"candidates": candidates}
        options = {"settings": settings, "model": model, "quick": quick, "repeats": repeats, "history": history}
        return self._show("ablate", "ablate.ablate", _names(blocks), **subjects, **options)

    def explain(self, row: object) -> Result:
        """One training or test row's prediction, by member and by feature. `row` is its id."""
        return self._show("explain", "explain.explain", str(row))

    def tune(
        self,
        model: str,
        *,
        trials: int = 30,
        name: str | None = None,
        blocks: Names = None,
        space: Mapping[str, Any] | Callable[[Any], Mapping[str, Any]] | None = None,
        grid: Mapping[str, Sequence[Any]] | None = None,
        keep: int = 2,
        budget: float | None = None,
        **settings: Any,
    ) -> Result:
        """`space` is a function of an Optuna trial, or ranges such as `{"num_leaves": "8:200:log"}`."""
        options = {"trials": trials, "name": name, "blocks": _names(blocks), "keep": keep, "settings": settings}
        return self._adding("tune", "tune.tune", model, space=space, grid=grid, budget=budget, **options)

    def select(
        self, method: str = "shuffled", *, keep: int | None = None, blocks: Names = None, name: str | None = None
    ) -> Result:
        return self._show("select", "select.select", method, keep=keep, blocks=_names(blocks), name=name)

    def leaderboard(self, public: Mapping[int, float] = {}) -> Result:
        """`public` gives submissions, by number, their scores on the competition's leaderboard."""
        return self._show("leaderboard", "leaderboard.leaderboard", public)

    def upload(self, number: int | None = None, *, message: str | None = None, wait: float = 300) -> Result:
        """Send a submission to Kaggle, by default the one in submission.csv, and note its public score."""
        return self._show("upload", "upload.upload", number, message, wait)

    def status(self) -> Result:
        return self._show("status", "upkeep.status")

    def clean(self, *, everything: bool = False) -> Result:
        return self._show("clean", "upkeep.clean", everything=everything)

    def oof(self, members: Names = None) -> "pd.DataFrame":
        """Out-of-fold predictions by id: a column per member, or per member and output, averaged over repeats."""
        return launch("exporting.oof", self._fresh(), _names(members))

    def export(self, out: str | os.PathLike[str] | None = None, *, members: Names = None) -> Result:
        return self._show("export", "exporting.export_predictions", out and Path(out), _names(members))

    def export_features(
        self, out: str | os.PathLike[str] | None = None, *, blocks: Names = None, fold: int | None = None
    ) -> Result:
        return self._show("export", "exporting.export_features", out and Path(out), _names(blocks), fold)

    def import_predictions(
        self,
        name: str,
        oof: Any = None,
        test: Any = None,
        *,
        folds: Any = None,
        same_folds: bool = False,
        trust: bool = False,
    ) -> Result:
        """Each of `oof`, `test` and `folds` is a file, a DataFrame or an array."""
        options = {"folds": _source(folds), "same_folds": same_folds, "trust": trust}
        return self._show("import", "importing.import_predictions", name, _source(oof), _source(test), **options)

    def _fresh(self) -> Request:
        return replace(self._request, started=time.monotonic())

    def _show(self, command: str, stage: str, /, *args: Any, **options: Any) -> Result:
        return Result(command, launch(stage, self._fresh(), *args, **options))

    def _adding(self, command: str, stage: str, /, *args: Any, **options: Any) -> Result:
        """A member whose settings hold Python objects cannot go into competition.toml, so it is remembered here."""
        result = self._show(command, stage, *args, **options)
        self._request = replace(self._request, members={**self._request.members, **result.pop("unrecorded", {})})
        return result


def _take_frames(data: Any, settings: dict[str, Any]) -> dict[str, Any]:
    """Move the DataFrames out of the arguments."""
    frames: dict[str, Any] = {}
    if isinstance(data, Mapping):
        frames = {"sample" if name == "sample_submission" else name: frame for name, frame in data.items()}
    elif isinstance(data, tuple | list):
        frames = dict(zip(("train", "test", "sample"), data, strict=False))
    elif hasattr(data, "columns"):
        frames = {"train": data}
    elif data is not None and not isinstance(data, str | os.PathLike):
        raise UserError(f"The data cannot be a {type(data).__name__}. Give a folder, a zip or a DataFrame.")
    frames |= {
        role: settings.pop(role) for role in ("train", "test", "sample") if hasattr(settings.get(role), "columns")
    }
    for role in ("join", "original", "fold_file"):
        if hasattr(settings.get(role), "columns"):
            frames[role], settings[role] = settings[role], role
    tables = settings.pop("tables", None) or {}
    frames |= {name: table for name, table in tables.items() if hasattr(table, "columns")}
    if files := {name: str(table) for name, table in tables.items() if name not in frames}:
        settings["tables"] = files
    if frames and isinstance(data, str | os.PathLike):
        raise UserError("Give the data either as files or as DataFrames, not some of each.")
    return frames


def _plain_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    return locate_files({key: _plain(key, value) for key, value in settings.items() if value is not None})


def _plain(key: str, value: Any) -> Any:
    if key == "models" and isinstance(value, str):
        return value.split(",")
    if hasattr(value, "columns"):
        raise UserError(f"`{key}` cannot be a DataFrame here.")
    return list(value) if isinstance(value, tuple) else value


def _names(names: Names) -> list[str] | None:
    if names is None:
        return None
    return [str(getattr(name, "name", name)) for name in (names if isinstance(names, list | tuple) else [names])]


def _source(value: Any) -> Any:
    return Path(value) if isinstance(value, str | os.PathLike) else value
