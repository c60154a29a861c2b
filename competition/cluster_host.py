"""What runs on a Dask worker: a store of its own, and the same worker processes as a local run has."""

import multiprocessing
import sys
import threading
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import psutil
from distributed import Worker, get_worker

from oofstack.competition.atomic import write_atomically
from oofstack.competition.executor import LocalExecutor
from oofstack.competition.steps import library_version, own_source
from oofstack.competition.store import Ref, Store
from oofstack.competition.worker import Failure, Finished, Order

PIECE_BYTES = 2**24
"""Values travel in pieces, since a message is copied several times on its way."""
_one_at_a_time = threading.Lock()
"""Dask's threads share this process's idle workers."""


def versions(libraries: Iterable[str]) -> dict[str, str]:
    """A build's tag, as in 2.13.0+cpu, may differ: the coordinator needs no GPU."""
    found = {name: library_version(name).partition("+")[0] or "not installed" for name in libraries}
    return {"Python": ".".join(map(str, sys.version_info[:2])), "oofstack": f"source {own_source('')[:8]}", **found}


def memory(dask_worker: Worker) -> float:
    return float(dask_worker.memory_manager.memory_limit or psutil.virtual_memory().total)


def held(dask_worker: Worker) -> list[str]:
    """The values that earlier commands have left here."""
    return [path.name for path in _store(dask_worker).folder.glob("values/[!.]*")]


def receive(ref: Ref, transfer: str, piece: bytes, dask_worker: Worker) -> None:
    """Add a piece to a value. One that is shorter than `PIECE_BYTES` is the last."""
    store = _store(dask_worker)
    with store.partial(transfer).open("ab") as file:
        file.write(piece)
    if len(piece) < PIECE_BYTES:
        store.put_packed(ref, store.partial(transfer))


def send(ref: Ref, start: int, dask_worker: Worker) -> bytes:
    return read_piece(_store(dask_worker).path(ref), start)


def read_piece(path: Path, start: int) -> bytes:
    with path.open("rb") as file:
        file.seek(start)
        return file.read(PIECE_BYTES)


def perform(order: Order, files: Mapping[str, Ref]) -> Finished | Failure | None:
    """Run the order in a process of its own, which is killed if Dask cancels the task.

    `files` are those that blocks declare, by their place in the workspace. The parts' contents stay here, for `send`.
    """
    host = get_worker()
    store, task = _store(host), host.state.tasks[host.get_current_task()]
    if not all(store.path(ref).exists() for ref in (*order.inputs, *files.values())):
        return Failure(f"the worker {host.address} has lost its inputs", worker_died=True)
    folder, executor = store.folder / "runs" / order.run, LocalExecutor()
    multiprocessing.current_process().daemon = False  # a daemon may have no children, but ours follow their parent
    with _one_at_a_time:
        folder.mkdir(parents=True, exist_ok=True)
        for name, ref in files.items():
            if not (folder / name).exists():
                write_atomically(folder / name, store.get(ref))
        executor.submit("", replace(order, store=store.folder, import_path=tuple(sys.path), folder=folder))
    while not (ended := executor.as_completed(0.2)):
        if task.state == "cancelled":
            executor.stop()
            return None
    outcome = ended[0][1]
    if isinstance(outcome, Failure):
        return outcome
    return replace(outcome, parts={name: (store.put_packed(*packed), b"") for name, packed in outcome.parts.items()})


def _store(host: Worker) -> Store:
    return Store(Path(host.local_directory, "oofstack"))
