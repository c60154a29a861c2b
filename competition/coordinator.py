"""The one loop that owns order, reuse, deadlines, memory and retries. It alone writes to the store."""

import json
import sys
import time
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from oofstack.competition.errors import UserError
from oofstack.competition.executor import Executor
from oofstack.competition.fingerprint import fingerprint
from oofstack.competition.hashing import digest
from oofstack.competition.shipping import Shipper
from oofstack.competition.steps import Input, Part, Source, Step, leaves, map_leaves, recipe
from oofstack.competition.store import Record, Ref, Store
from oofstack.competition.worker import Failure, Finished, Order, attempt


class StepError(UserError):
    """A step failed, and what was asked for cannot do without it."""


class Coordinator:
    """Steps run in the order in which they were added, as far as their inputs allow.

    `force` names blocks and members to compute even if stored. `on_progress(step, ended, total)` is told of each
    step that starts.
    """

    def __init__(
        self,
        store: Store,
        executor: Executor,
        *,
        folder: Path | None = None,
        force: Collection[str] = (),
        on_progress: Callable[[Step, int, int], None] | None = None,
    ) -> None:
        self.store, self.executor = store, executor
        self.done: dict[Step, Record] = {}
        self.failed: dict[Step, Failure] = {}
        self.keys: dict[Step, str] = {}
        self.recipes: dict[Step, dict[str, str]] = {}
        self.computed: list[Step] = []
        self._force, self._on_progress = force, on_progress
        self._folder, self._run = folder or Path.cwd(), uuid.uuid4().hex
        self._waiting: dict[Step, list[Step]] = {}
        self._running: dict[str, Step] = {}
        self._outcomes: dict[str, Record | Failure] = {}
        self._retried: set[str] = set()
        self._fingerprints: dict[int, tuple[object, str]] = {}
        self._shipper = Shipper()

    def run(self, steps: Iterable[Step]) -> None:
        """Finish these steps, or raise for the first that fails. Others that were added are left as they stand."""
        steps = list(steps)
        self.add(steps)
        for _ in self.advance():
            for step in steps:
                self.raise_if_failed(step)
            if all(step in self.done for step in steps):
                return

    def finish(self, sources: Iterable[Source]) -> None:
        """Compute these values side by side."""
        self.run(source.step for source in sources if isinstance(source, Part))

    def run_here(self, step: Step) -> None:
        """Finish a short step in this process, ahead of all that wait. Its inputs must be stored already."""
        outcome = self._outcome(step)
        if outcome is None:
            with threadpool_limits(step.threads):
                self._finish(step, attempt(step.function, self.refs(step.inputs), step.params, self.store))
            outcome = self._outcome(step)
        if not isinstance(outcome, Record):
            raise StepError(outcome and outcome.message)
        self.done[step] = outcome

    def raise_if_failed(self, step: Step) -> None:
        if step in self.failed:
            self.stop()
            raise StepError(self.failed[step].message)

    def ref(self, source: Source) -> Ref:
        """Where a value is stored, which is computed first if need be."""
        if not isinstance(source, Part):
            return source
        if source.step not in self.done:
            self.run([source.step])
        return self.done[source.step].parts[source.name]

    def refs(self, tree: Input) -> Any:
        return map_leaves(self.ref, tree)

    def get(self, source: Source) -> Any:
        return self.store.get(self.ref(source))

    def add(self, steps: Iterable[Step]) -> None:
        for step in steps:
            if step not in self._waiting and not self.ended(step):
                upstream = step.upstream()
                self.add(upstream)
                self._waiting[step] = upstream

    def holds(self, steps: Collection[Step]) -> bool:
        """Whether these steps are all stored. None is started."""
        waiting, self._waiting = self._waiting, {}
        self.add(steps)
        self.reuse()
        self._waiting = {step: upstream for step, upstream in waiting.items() if not self.ended(step)}
        return all(step in self.done for step in steps)

    def drop(self, steps: Iterable[Step]) -> None:
        """Give up on these steps, if they have not started. What waits for them fails."""
        for step in steps:
            if step in self._waiting and self.keys.get(step) not in self._running:
                del self._waiting[step]
                self.failed[step] = Failure(f"The {step.kind} {step.subject!r} failed in another fold.")

    @property
    def waiting(self) -> list[Step]:
        """The steps that have not ended, upstream first."""
        return list(self._waiting)

    def ended(self, step: Step) -> bool:
        return step in self.done or step in self.failed

    def has_room(self) -> bool:
        """Whether a core would stand idle, so that more steps would be welcome."""
        self._start(self.reuse())
        return sum(step.threads for step in self._running.values()) < self.executor.capacity

    def advance(self, deadline: Callable[[], float | None] = lambda: None) -> Iterator[None]:
        """Work until nothing is left or `time.monotonic()` passes `deadline()`, yielding after each change.

        The caller may add steps meanwhile.
        """
        while True:
            self._start(self.reuse())
            ended = len(self.done) + len(self.failed)
            yield
            self._start(self.reuse())
            if len(self.done) + len(self.failed) > ended or (self._waiting and not self._running):
                continue  # the caller has not seen all that has ended
            if not self._running:
                return
            end = deadline()
            left = None if end is None else end - time.monotonic()
            if left is not None and left <= 0:
                self.stop()
                return
            for key, outcome in self.executor.as_completed(left):
                self._finish(self._running.pop(key), outcome)

    def stop(self) -> None:
        """Drop all that has not ended."""
        self.executor.stop()
        self._running.clear()
        self._waiting.clear()

    def reuse(self) -> list[Step]:
        """End every step that needs no work, and return those that are ready for some."""
        ready = []
        for step, upstream in list(self._waiting.items()):
            broken = next((self.failed[other] for other in upstream if other in self.failed), None)
            if broken is None and not all(other in self.done for other in upstream):
                continue
            outcome = broken or self._outcome(step)
            if isinstance(outcome, Record):
                self.done[step] = outcome
            elif isinstance(outcome, Failure):
                self.failed[step] = outcome
            else:
                ready.append(step)
                continue
            del self._waiting[step]
        return ready

    def _outcome(self, step: Step) -> Record | Failure | None:
        if step not in self.keys:
            self.recipes[step] = recipe(step, self.refs(step.inputs), self._fingerprint)
            key = self.keys[step] = digest(json.dumps(self.recipes[step], sort_keys=True))
            if key not in self._outcomes and step.subject not in self._force and (record := self.store.find(key)):
                self._outcomes[key] = record
        return self._outcomes.get(self.keys[step])

    def _fingerprint(self, value: object) -> str:
        if id(value) not in self._fingerprints:
            self._fingerprints[id(value)] = value, fingerprint(value)  # holding the value keeps its id from reuse
            self._shipper.note_modules()
        return self._fingerprints[id(value)][1]

    def _start(self, ready: list[Step]) -> None:
        for step in ready:
            if self.keys[step] in self._running:
                continue
            running = self._running.values()
            free = self.executor.capacity - sum(one.threads for one in running)
            if running and 0 < free < step.threads:
                continue  # a narrower step can use the core that is free
            if running and (free <= 0 or sum(one.memory for one in (*running, step)) > self.executor.memory):
                return
            if step.gpu:
                self.executor.check_gpu()
            try:
                order = self._order(step)
            except Exception as error:
                reason = f"it holds something that cannot be sent to a worker process ({error})"
                self._finish(step, Failure(reason))
                continue
            self._running[self.keys[step]] = step
            self.executor.submit(self.keys[step], order)
            if self._on_progress:
                ended = len(self.done) + len(self.failed)
                self._on_progress(step, ended, ended + len(self._waiting))

    def _order(self, step: Step) -> Order:
        refs = self.refs(step.inputs)
        call = self._shipper.dumps((step.function, refs, dict(step.params)))
        place = (self.store.folder, tuple(sys.path), self._folder)
        needs = (tuple(map(self.ref, leaves(refs))), step.threads, step.memory, step.libraries)
        return Order(call, *needs, *place, dict(self._shipper.sources), self._run)

    def _finish(self, step: Step, outcome: Finished | Failure) -> None:
        key = self.keys[step]
        if isinstance(outcome, Finished):
            parts = {name: self.store.put_packed(*packed) for name, packed in outcome.parts.items()}
            record = self._outcomes[key] = Record(step.name, parts, outcome.seconds, self.recipes[step])
            self.store.note(key, record)
            self.computed.append(step)
        elif outcome.worker_died and key not in self._retried:
            self._retried.add(key)
        else:
            message = outcome.message
            if not outcome.by_user:
                message = f"The {step.kind} {step.subject!r} failed: {message}"
            self._outcomes[key] = Failure(message, outcome.by_user)
