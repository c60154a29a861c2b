"""Steps on an existing Dask cluster, with no shared disk."""

import errno
import math
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from distributed import Client, Future
from distributed.client import ClosedClientError

from oofstack.competition import cluster_host, worker
from oofstack.competition.errors import UserError
from oofstack.competition.executor import MEMORY_SHARE, no_gpu
from oofstack.competition.fingerprint import libraries_met
from oofstack.competition.steps import COMMON_LIBRARIES
from oofstack.competition.store import Ref, Store
from oofstack.competition.worker import Failure, Finished, Order

CONNECT_SECONDS = 5
RESULT_SECONDS = 30
WORKERLESS_SECONDS = 60
"""How long a cluster may be without workers, as it is while they start."""
_LIBRARIES = (*COMMON_LIBRARIES, "cloudpickle", "lightgbm", "torch", "xgboost")


@dataclass(eq=False)
class _Host:
    address: str
    threads: int
    memory: float = 0
    held: set[str] = field(default_factory=set)
    checked: set[str] = field(default_factory=set)
    """The libraries whose versions are known to be ours."""
    has_gpu: bool = False


class ClusterExecutor:
    """It places each step itself, on a free worker that holds most of the inputs, and sends it the rest.

    Dask's own scattered data would be lost with a worker. Here every value is in the workspace's store, and a worker
    has only copies. `files` are those that blocks declare.
    """

    def __init__(self, address: str, store: Store, files: Mapping[str, Path], jobs: int | None = None) -> None:
        self.capacity, self.memory = 0, 0.0
        self._address, self._store, self._jobs = address, store, jobs
        self._files = {name: store.put(path.read_bytes()) for name, path in files.items() if path.is_file()}
        self._hosts: dict[str, _Host] = {}
        self._busy: dict[Future[Any], tuple[str, _Host, Order]] = {}
        self._news = threading.Event()
        self._lost: set[str] = set()
        for name in self._files:
            if Path(name).is_absolute() or ".." in Path(name).parts:
                raise UserError(
                    f"A cluster gets only files within the workspace, and a block declares {name}. Move it."
                )
        with self._reaching():
            self._client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        try:
            self._survey()
        except BaseException:
            self.close()
            raise

    def check_gpu(self) -> None:
        for host in self._hosts.values():
            host.has_gpu = host.has_gpu or self._ask(host, worker.has_gpu) is not False
            if not host.has_gpu:
                raise no_gpu(f"the worker {host.address}")

    def submit(self, key: str, order: Order) -> None:
        self._survey()
        needed = {*order.inputs, *self._files.values()}

        def cost(host: _Host) -> tuple[int, float, int]:
            orders = [order, *(running for _, other, running in self._busy.values() if other is host)]
            crowding = sum(one.memory for one in orders) - MEMORY_SHARE * host.memory
            missing = sum(self._store.path(ref).stat().st_size for ref in needed if ref not in host.held)
            return max(sum(one.threads for one in orders) - host.threads, 0), max(crowding, 0), missing

        host = min(self._hosts.values(), key=cost)
        self._check_versions(host, {*order.libraries, *libraries_met})
        for ref in needed - host.held:
            self._deliver(host, Ref(ref))
        with self._reaching():
            future = self._client.submit(
                cluster_host.perform, order, self._files, key=f"oofstack-{uuid.uuid4().hex}", workers=[host.address]
            )
        future.add_done_callback(lambda _: self._news.set())
        self._busy[future] = key, host, order

    def as_completed(self, timeout: float | None) -> list[tuple[str, Finished | Failure]]:
        end = time.monotonic() + (math.inf if timeout is None else timeout)
        while True:
            # A task that is tied to a lost worker never ends, so the workers are counted again every second.
            self._news.wait(min(max(end - time.monotonic(), 0), 1))
            self._news.clear()
            self._survey()
            ended = [one for one, (_, host, _) in self._busy.items() if one.done() or host not in self._hosts.values()]
            if ended or time.monotonic() >= end:
                return [self._collect(future) for future in ended]

    def stop(self) -> None:
        while self._busy:
            self._busy.popitem()[0].release()

    def close(self) -> None:
        self.stop()
        self._client.close()

    def _collect(self, future: Future[Any]) -> tuple[str, Finished | Failure]:
        key, host, _ = self._busy.pop(future)
        outcome = self._unless_gone(host, lambda: future.result(RESULT_SECONDS)) if future.done() else None
        future.release()
        if isinstance(outcome, Finished):
            parts = {name: (ref, self._fetch(host, ref)) for name, (ref, _) in outcome.parts.items()}
            host.held.update(ref for ref, _ in parts.values())
            outcome = replace(outcome, parts=parts) if host.address not in self._lost else None
        elif outcome is not None and outcome.worker_died:
            host.held = set(self._ask(host, cluster_host.held) or ())
        return key, outcome or Failure(f"the worker {host.address} was lost", worker_died=True)

    def _deliver(self, host: _Host, ref: Ref) -> None:
        path, transfer = self._store.path(ref), uuid.uuid4().hex
        for start in range(0, path.stat().st_size + 1, cluster_host.PIECE_BYTES):
            self._ask(host, cluster_host.receive, ref, transfer, cluster_host.read_piece(path, start))
        host.held.add(ref)

    def _fetch(self, host: _Host, ref: Ref) -> Path:
        """A temporary file, which is whole unless the worker has gone."""
        partial = self._store.partial(uuid.uuid4().hex)
        with partial.open("wb") as file:
            while file.write(self._ask(host, cluster_host.send, ref, file.tell()) or b"") == cluster_host.PIECE_BYTES:
                pass
        return partial

    def _survey(self) -> None:
        """Forget the workers that have gone, and take on those that have come."""
        end = time.monotonic() + WORKERLESS_SECONDS
        while not (present := self._workers()):
            if time.monotonic() > end:
                raise UserError(f"The cluster {self._address} has no workers. Start some: dask worker {self._address}")
            time.sleep(0.2)
        self._hosts = {
            address: self._hosts.get(address) or self._meet(address, present[address]) for address in present
        }
        threads = sum(host.threads for host in self._hosts.values())
        self.capacity = min(self._jobs or threads, threads)
        self.memory = MEMORY_SHARE * sum(host.memory for host in self._hosts.values())

    def _workers(self) -> dict[str, int]:
        """Each one's threads, by its address."""
        with self._reaching():
            return {address: n for address, n in self._client.nthreads().items() if address not in self._lost}

    def _meet(self, address: str, threads: int) -> _Host:
        host = _Host(address, threads)
        self._check_versions(host, set(_LIBRARIES))
        host.memory = self._ask(host, cluster_host.memory) or 0
        host.held = set(self._ask(host, cluster_host.held) or ())
        return host

    def _check_versions(self, host: _Host, libraries: set[str]) -> None:
        """A result is stored under our versions, so it must have been made with them."""
        if new := sorted(libraries - host.checked):
            ours = cluster_host.versions(new)
            theirs = self._ask(host, cluster_host.versions, new) or ours
            if faults := [
                f"{name} ({theirs[name]} there, {ours[name]} here)" for name in ours if theirs[name] != ours[name]
            ]:
                raise UserError(
                    f"The worker {host.address} differs in {', '.join(faults)}. Install the same versions on both, "
                    "and restart it."
                )
            host.checked.update(new)

    def _ask(self, host: _Host, function: Callable[..., Any], *arguments: object) -> Any:
        return self._unless_gone(
            host, lambda: self._client.run(function, *arguments, workers=[host.address])[host.address]
        )

    def _unless_gone(self, host: _Host, call: Callable[[], Any]) -> Any:
        """The call's result, or None if the worker has gone. The next survey then ends its steps."""
        if host.address not in self._workers():
            self._lost.add(host.address)
            return None
        try:
            return call()
        except Exception as error:
            self._workers()  # if it is the scheduler that has gone, this says so
            # The scheduler may take minutes to notice a machine that has fallen silent.
            if isinstance(error, CancelledError) or (isinstance(error, OSError) and error.errno != errno.ENOSPC):
                self._lost.add(host.address)
                return None
            raise UserError(
                f"The worker {host.address} cannot do its part: {error!r}. It needs this version of oofstack "
                "installed, and room in its local directory."
            ) from None

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        # A client that has closed has no `scheduler` attribute to call.
        except (OSError, ValueError, AttributeError, CancelledError, ClosedClientError) as error:
            raise UserError(
                f"No Dask scheduler answers at {self._address} ({error}). Check the address, as in tcp://HOST:8786."
            ) from None
