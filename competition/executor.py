"""Worker processes on this machine, behind the small protocol that the coordinator needs."""

import os
import sys
import time
from collections.abc import Callable, Iterable
from concurrent import futures
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Protocol

import psutil
from joblib import cpu_count
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from oofstack.competition import worker
from oofstack.competition.errors import UserError
from oofstack.competition.worker import Failure, Finished, Order

MEMORY_SHARE = 0.5
"""Of the free memory, for steps. Their estimates are rough, and the coordinator needs some too."""
_ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "ARROW_IO_THREADS"), "1"
)
_SHORT_SPIN = {"GOMP_SPINCOUNT": "10000"}
"""Else a waiting OpenMP thread spins for so long that, on a busy machine, it starves the one that it waits for."""


class Executor(Protocol):
    capacity: int
    """How many threads may run at once."""
    memory: float
    """How many bytes the running steps may take together."""

    def check_gpu(self) -> None:
        """Raise `UserError` unless steps can have one."""

    def submit(self, key: str, order: Order) -> None: ...

    def as_completed(self, timeout: float | None) -> list[tuple[str, Finished | Failure]]:
        """Wait for at least one submitted order, or for the timeout, and return all that have ended."""

    def stop(self) -> None:
        """Abandon the orders in flight."""

    def close(self) -> None:
        """Stop, for good."""


def no_gpu(place: str) -> UserError:
    return UserError(
        f"--device cuda needs a GPU, and PyTorch finds none on {place}. Install an NVIDIA driver and a CUDA build of "
        "torch, or use --device cpu."
    )


@dataclass(eq=False)
class _Worker:
    """One process in a pool of its own, so that its death or its killing costs one step only."""

    pool: ProcessPoolExecutor = field(
        default_factory=lambda: ProcessPoolExecutor(
            1, initializer=worker.start, initargs=(os.getpid(),), env=_ONE_THREAD | _SHORT_SPIN
        )
    )
    libraries: set[str] = field(default_factory=set)
    latest: Future[Any] = field(init=False)

    def suits(self, libraries: Iterable[str]) -> bool:
        """On macOS, torch and the boosters bring OpenMP runtimes that can crash a process that loads both."""
        together = self.libraries | set(libraries)
        return sys.platform != "darwin" or "torch" not in together or not together & {"lightgbm", "xgboost"}

    def give(self, function: Callable[[Any], Any], argument: object) -> Future[Any]:
        self.latest = self.pool.submit(function, argument)
        return self.latest

    def kill(self) -> None:
        # loky's own thread fails if it is shut down before it has passed the latest call on.
        while not (self.latest.running() or self.latest.done()):
            time.sleep(0.001)
        calls = self.pool._call_queue
        self.pool.shutdown(wait=True, kill_workers=True)
        calls._reader.close()  # else a thread that is still sending a large call waits for a reader for ever


_idle: list[_Worker] = []
"""Kept between runs of one process, with their libraries loaded."""


def warm_up(jobs: int | None, libraries: tuple[str, ...]) -> None:
    """Start workers now, so that they import while the coordinator reads."""
    while len(_idle) < min(jobs or cpu_count(), cpu_count()):
        _idle.append(_Worker(libraries=set(libraries)))
        _idle[-1].give(worker.preload, ["oofstack.competition.steps", *libraries])


def dismiss_workers() -> None:
    """End idle workers at once. Left to exit in good order, each takes a while to unload its libraries."""
    while _idle:
        _idle.pop().kill()


class LocalExecutor:
    def __init__(self, jobs: int | None = None) -> None:
        self.capacity = min(jobs or cpu_count(), cpu_count())
        self.memory = MEMORY_SHARE * psutil.virtual_memory().available
        self._busy: dict[Future[Any], tuple[str, _Worker]] = {}

    def check_gpu(self) -> None:
        if not worker.has_gpu():
            raise no_gpu("this machine")

    def submit(self, key: str, order: Order) -> None:
        suitable = [one for one in _idle if one.suits(order.libraries)]
        chosen = min(suitable, key=lambda one: len(set(order.libraries) - one.libraries)) if suitable else _Worker()
        if suitable:
            _idle.remove(chosen)
        chosen.libraries |= set(order.libraries)
        try:
            self._busy[chosen.give(worker.perform, order)] = key, chosen
        except BrokenProcessPool:
            if not suitable:
                raise
            self.submit(key, order)  # it died while idle

    def as_completed(self, timeout: float | None) -> list[tuple[str, Finished | Failure]]:
        ended: list[tuple[str, Finished | Failure]] = []
        for future in futures.wait(self._busy, timeout, futures.FIRST_COMPLETED).done:
            key, one = self._busy.pop(future)
            try:
                ended.append((key, future.result()))
                _idle.append(one)
            except BrokenProcessPool:
                ended.append((key, Failure("its worker process died, perhaps for want of memory", worker_died=True)))
        return ended

    def stop(self) -> None:
        while self._busy:
            self._busy.popitem()[1][1].kill()

    close = stop
