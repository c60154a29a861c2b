"""An open workspace: its competition, the user's code, and the coordinator that runs its steps."""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib import util
from pathlib import Path
from types import ModuleType
from typing import Any

import psutil

from oofstack.competition import extensions
from oofstack.competition.atomic import write_atomically
from oofstack.competition.contest import Contest, open_contest
from oofstack.competition.coordinator import Coordinator
from oofstack.competition.errors import UserError
from oofstack.competition.executor import Executor, LocalExecutor
from oofstack.competition.settings import make_settings, overridden
from oofstack.competition.settings_file import read_settings, write_settings
from oofstack.competition.steps import Step
from oofstack.competition.store import Ref, Store
from oofstack.competition.usercode import describe_failure, files_opened, forget_modules, user_modules
from oofstack.features.block import Block
from oofstack.features.graph import FeatureGraph
from oofstack.features.registry import Registry
from oofstack.kaggle_command import download
from oofstack.models.probe import probe
from oofstack.receipt import only_files_matter
from oofstack.request import Request
from oofstack.roster import Roster
from oofstack.snapshots import Snapshots
from oofstack.workspace import BLOCKS, SETTINGS, Workspace


@dataclass(eq=False)
class Project:
    request: Request
    store: Store
    contest: Contest
    own: extensions.Extensions
    module: ModuleType | None
    """The workspace's `blocks.py`."""
    opened: int
    """When it began to read, by the file system's clock."""
    settings_text: bytes
    """competition.toml as it was read."""
    from_files_alone: bool
    read_on_loading: set[Path]
    """The files that `blocks.py` read as it ran, from which its constants may come."""

    @property
    def workspace(self) -> Workspace:
        return self.request.workspace

    def tell(self, message: str) -> None:
        self.request.progress.tell(message)

    @cached_property
    def graph(self) -> FeatureGraph:
        registry = Registry(self.own["block"], self.contest.settings.blocks)
        prepare = self.own["prepare"].get("prepare")
        return FeatureGraph(self.contest, self.store, registry, probe, prepare, self.workspace.folder)

    @cached_property
    def plan_ref(self) -> Ref:
        return self.store.put(self.contest.plan)

    @cached_property
    def roster(self) -> Roster:
        entries = {**self.contest.settings.members, **self.request.members}
        return Roster(self.graph, self.own["model"], entries, self.module, self.workspace, self.coordinator.run)

    @cached_property
    def snapshots(self) -> Snapshots:
        return Snapshots(self.workspace, self.store)

    @cached_property
    def coordinator(self) -> Coordinator:
        def show(step: Step, ended: int, total: int) -> None:
            self.request.progress.show(step.name, ended, total)

        force = self.request.force
        return Coordinator(self.store, self.executor, folder=self.workspace.folder, force=force, on_progress=show)

    @cached_property
    def executor(self) -> Executor:
        if self.request.cluster is None:
            return LocalExecutor(self.request.jobs)
        if not util.find_spec("distributed"):
            raise UserError(
                "--cluster needs Dask. Install oofstack with its `cluster` extra, or: pip install distributed"
            )
        from oofstack.competition.cluster import ClusterExecutor

        files = {name: self.workspace.folder / name for name in self._declared_files()}
        return ClusterExecutor(self.request.cluster, self.store, files, self.request.jobs)

    def computed(self) -> dict[str, list[str]]:
        """The blocks and members that were computed rather than reused."""
        steps = self.coordinator.computed
        return {
            f"{kind}s": list(dict.fromkeys(s.subject for s in steps if s.kind == kind)) for kind in ("block", "model")
        }

    def check_destination(self, path: Path) -> None:
        """Refuse to write into the data, or over a file that is not one of ours."""
        data, path = self.contest.settings.data, path.resolve()
        if data is not None and path.is_relative_to(data.resolve()):
            raise UserError(f"{path} is inside the data, which is never written to. Choose another place with --out.")
        if blocking := next((parent for parent in path.parents if parent.is_file()), None):
            raise UserError(f"{blocking} is a file, where a folder is needed. Choose another place with --out.")
        if path.exists() and not self.workspace.wrote(path):
            raise UserError(f"{path} exists, and oofstack did not write it. Move it, or choose another with --out.")

    def input_files(self) -> list[Path]:
        """Every file that results depend on, besides competition.toml."""
        folder, data = self.workspace.folder, self.contest.settings.data
        return [
            *([Path(data)] if data else []),
            *self.contest.files,
            *(folder / name for name in self._declared_files()),
            *self.read_on_loading,
            *user_modules().values(),
            *folder.glob("*.py"),
        ]

    def _declared_files(self) -> list[str]:
        registry = self.graph.registry
        blocks = [*map(registry.__getitem__, registry.names), *self.own["prepare"].values()]
        return [name for block in blocks for name in block.files]


@contextlib.contextmanager
def open_project(request: Request) -> Iterator[Project]:
    """This runs the workspace's `blocks.py`."""
    workspace, tell = request.workspace, request.progress.tell
    path, from_files = workspace.folder / SETTINGS, only_files_matter(request)
    with workspace.locked(tell), extensions.scope() as own, contextlib.ExitStack() as closing:
        closing.callback(request.progress.close)
        workspace.check_results()
        opened = (workspace.private / "format.json").stat().st_ctime_ns  # taking the lock has just written it
        before = path.read_bytes() if path.exists() else None
        recorded = read_settings(path)
        settings = make_settings(overridden(recorded, request.chosen) | ({"data": None} if request.frames else {}))
        if recorded.get("kaggle", settings.kaggle) != settings.kaggle:
            raise UserError(
                f"The workspace {workspace.folder} was made for another competition ({recorded['kaggle']}). "
                f"Choose another with --workspace, or mend `kaggle` in its {SETTINGS}."
            )
        if settings.kaggle and not settings.data and not request.frames and before is None:
            settings = settings.model_copy(update={"data": download(settings.kaggle, workspace.folder / "data")})
        with files_opened() as read_on_loading:
            module = closing.enter_context(_blocks_module(workspace.folder))
        for value in vars(module).values() if module else ():
            # One imported from a module that was already loaded has not been declared again.
            if isinstance(value, Block) and value.name != "prepare":
                own["block"].setdefault(value.name, value)
        store = Store(workspace.private)
        contest = open_contest(
            settings, store, workspace=workspace.folder, frames=request.frames, metrics=own["metric"]
        )
        project = Project(request, store, contest, own, module, opened, b"", from_files, read_on_loading)
        closing.callback(project.executor.close)
        project.roster.check()  # a mistaken flag must not be recorded
        project.roster.check_names(request.force)
        if request.chosen.get("device") == "cuda":
            project.executor.check_gpu()
        write_settings(path, contest, request.chosen)
        project.settings_text = path.read_bytes()
        if project.settings_text != before:
            for line in describe_contest(contest):
                tell(line)
        try:
            yield project
        except UserError:
            if before is not None and path.read_bytes() == project.settings_text != before:
                write_atomically(path, before)  # the flags that led here are not kept
            raise


def describe_contest(contest: Contest) -> list[str]:
    def spelt(value: Any) -> str:
        return ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)

    kinds = list(contest.kinds.values())
    columns = ", ".join(f"{kinds.count(kind)} {kind}" for kind in dict.fromkeys(kinds))
    test = "no test rows" if contest.test is None else f"{len(contest.test_ids):,} test rows"
    settings = contest.settings.model_dump()
    return [
        f"{contest.own_rows:,} training rows and {test}; columns: {columns}",
        *(
            f"  {key} = {spelt(settings[key])} ({why})"
            for key, why in contest.inferred.items()
            if key in settings and key != "columns"
        ),
        *(f"  {note}" for note in contest.notes),
    ]


@contextlib.contextmanager
def _blocks_module(folder: Path) -> Iterator[ModuleType | None]:
    """Run `blocks.py` from its text, with the modules beside it importable.

    Those, and any other of the user's that has been edited while this process has run, are loaded afresh.
    """
    path = folder / BLOCKS
    if not path.exists():
        yield None
        return
    started = psutil.Process().create_time()

    def outdated(file: Path) -> bool:
        return file.is_relative_to(folder) or (file.exists() and file.stat().st_ctime > started)

    module = ModuleType(path.stem)
    module.__file__ = str(path)
    forget_modules(outdated)
    sys.path.insert(0, str(folder))
    sys.modules[module.__name__] = module
    wrote_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        try:
            with contextlib.chdir(folder), extensions.each_once():
                exec(compile(path.read_bytes(), path, "exec"), vars(module))
        except Exception as error:
            raise UserError(f"{path} cannot be loaded: {describe_failure(error)}") from error
        yield module
    finally:
        sys.dont_write_bytecode = wrote_bytecode
        sys.path.remove(str(folder))
        forget_modules(outdated)
