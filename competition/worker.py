"""What happens inside a worker process. It imports little, so that workers can start before anything else has."""

import contextlib
import gc
import importlib.util
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import TYPE_CHECKING, Any, ClassVar

from oofstack.competition.errors import UserError
from oofstack.competition.usercode import describe_failure, forget_modules

if TYPE_CHECKING:
    from oofstack.competition.store import Ref, Store


@dataclass(frozen=True)
class Order:
    """A step, ready to run."""

    call: bytes
    """The function, the refs of its inputs and its parameters, pickled with the user's code inside."""
    inputs: tuple["Ref", ...]
    threads: int
    memory: int
    libraries: tuple[str, ...]
    store: Path
    import_path: tuple[str, ...]
    folder: Path
    """The working folder, against which users' blocks open their files."""
    sources: Mapping[str, tuple[str, bytes]]
    """The path and text of the user's modules as they were fingerprinted, for imports within a function."""
    run: str
    """Changes whenever the user's modules may have."""


@dataclass(frozen=True)
class Finished:
    parts: Mapping[str, tuple["Ref", bytes | Path]]
    seconds: float


@dataclass(frozen=True)
class Failure:
    message: str
    by_user: bool = False
    worker_died: bool = False


class _ShippedSource(SourceFileLoader):
    """Imports a user's module from the text that came with the order, whatever has happened to its file since."""

    sources: ClassVar[Mapping[str, tuple[str, bytes]]] = {}

    @classmethod
    def find_spec(cls, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in cls.sources:
            return None
        file = cls.sources[name][0]
        return importlib.util.spec_from_file_location(name, file, loader=cls(name, file))

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.sources[fullname][1], self.path, "exec")


_current_run = ""


def start(parent: int) -> None:
    """Set a new worker up."""
    import psutil
    from joblib.externals.loky import process_executor

    # loky takes growth for a leak and replaces the worker, which would import every library again.
    process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C, the coordinator decides
    os.dup2(2, 1)  # what users' code prints must stay out of --json's output
    sys.dont_write_bytecode = True  # bytecode files miss an edit of the same size within one second

    sys.meta_path.insert(0, _ShippedSource)

    def follow_parent() -> None:
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.25)
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()


def preload(modules: Iterable[str]) -> None:
    """Import these now. The collector would walk their millions of objects again and again, for nothing."""
    fresh = [module for module in modules if module not in sys.modules]
    if fresh:
        gc.disable()
        try:
            for module in filter(importlib.util.find_spec, fresh):  # a missing extra says how to install it, later
                importlib.import_module(module)
            gc.freeze()
        finally:
            gc.enable()


def has_gpu() -> bool:
    import torch

    return torch.cuda.is_available()


def perform(order: Order) -> Finished | Failure:
    global _current_run
    try:
        preload(["oofstack.competition.steps", *order.libraries])
        if order.run != _current_run:
            _current_run = order.run
            sys.path[:] = order.import_path
            os.chdir(order.folder)
            forget_modules()
        _ShippedSource.sources = order.sources
        function, refs, params = pickle.loads(order.call)
    except Exception as error:
        return Failure(describe_failure(error))

    import pyarrow
    from threadpoolctl import threadpool_limits

    from oofstack.competition.store import Store

    with threadpool_limits(order.threads) if order.threads > 1 else contextlib.nullcontext():
        outcome = attempt(function, refs, params, Store(order.store))
    sys.stdout.flush()
    pyarrow.default_memory_pool().release_unused()
    return outcome


def attempt(
    function: Callable[..., Mapping[str, Any]], refs: Mapping[str, Any], params: Mapping[str, Any], store: "Store"
) -> Finished | Failure:
    from oofstack.competition.steps import map_leaves

    started = time.perf_counter()
    try:
        parts = function(**map_leaves(store.get, refs), **params)
        return Finished({name: store.pack(value) for name, value in parts.items()}, time.perf_counter() - started)
    except UserError as error:
        return Failure(str(error), by_user=True)
    except (Exception, SystemExit) as error:
        if os.environ.get("OOFSTACK_TRACEBACK"):
            traceback.print_exc()
        return Failure(describe_failure(error))
