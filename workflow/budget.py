"""Spending a time budget: which member to train next, and how large to make it."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count, islice

from oofstack.models.costs import FEWEST_ROWS, Entry, estimate, search_cost, shrink
from oofstack.models.portfolio import default_plan, further_members
from oofstack.models.runner import step_threads
from oofstack.trainer import Trainer, member_steps

FIRST_SHARE = 0.1
"""Of the time, for the first member, whose job is an early submission."""
MEMBER_SHARE = 0.55
"""Of the time that is left, for any later one, so that a wrong guess at its cost is not fatal."""

Checkpoint = Callable[[], Mapping[str, float]]
"""Writes a submission from the members so far, and returns their weights."""


def spend(trainer: Trainer, checkpoint: Checkpoint) -> None:
    """Train what earlier budgets picked and the user's own members, and with a larger budget than before, more."""
    project, roster = trainer.project, trainer.project.roster
    budget, record = project.contest.settings.budget or 0, roster.budget_record
    scheduler = _Scheduler(trainer, project.request.started + budget, dict(record["picks"]), budget > record["budget"])
    scheduler.pick_stored()
    if not scheduler.picks:
        scheduler.pick_first(budget)
    trainer.add(member for name, member in roster.members().items() if name not in trainer.pending)
    next_checkpoint = 0.0

    def note_picks(spent: float) -> None:
        """Earlier picks stay, finished or not, so that a run that is cut short loses none."""
        picks = record["picks"] | scheduler.finished_picks()
        if (spent, picks) != (record["budget"], record["picks"]):
            record.update(budget=spent, picks=picks)
            project.workspace.write("budget", record)

    for _ in trainer.advance(lambda: scheduler.deadline if trainer.finished else None):
        note_picks(record["budget"])
        started = time.monotonic()
        news = len(trainer.finished) > len(scheduler.weights)
        if news and trainer.pending and next_checkpoint < started < scheduler.deadline - scheduler.closing:
            scheduler.weights = checkpoint()
            scheduler.note_checkpoint(time.monotonic() - started)
            next_checkpoint = time.monotonic() + max(budget / 6, 10 * (time.monotonic() - started))
        scheduler.top_up()
    note_picks(max(budget, record["budget"]))
    for name in trainer.pending:
        if name in record["picks"] or name not in scheduler.picks:
            trainer.failed[name] = f"The budget ran out before {name!r} had finished. Run again to go on."


@dataclass(eq=False)
class _Scheduler:
    trainer: Trainer
    end: float
    picks: dict[str, Entry]
    may_pick: bool
    weights: Mapping[str, float] = field(default_factory=dict)
    _per_member: float = 0.0

    def __post_init__(self) -> None:
        self.roster, self.coordinator = self.trainer.project.roster, self.trainer.project.coordinator
        self.shape, self.families = self.roster.shape, self.trainer.project.contest.settings.models
        self.plan = default_plan(self.shape, self.families)
        self._per_member = 0.03 + 1.5e-6 * self.shape.rows * self.shape.outputs

    @property
    def closing(self) -> float:
        """Seconds to keep for the ensemble, the submission and the report."""
        members = len(self.trainer.finished) + len(self.trainer.pending)
        return 0.7 + 3e-6 * (self.shape.rows + self.shape.test_rows) + self._per_member * members

    @property
    def deadline(self) -> float:
        return self.end - self.closing

    @property
    def lanes(self) -> int:
        """How many fits run at once. On a large table, their threads or memory make that fewer than the cores."""
        executor, memory = self.coordinator.executor, self.trainer.project.graph.step_memory
        return max(1, min(executor.capacity // step_threads(self.shape.rows), int(executor.memory // memory)))

    def note_checkpoint(self, seconds: float) -> None:
        if len(self.weights) > 2:
            self._per_member = 1.3 * seconds / len(self.weights)

    def finished_picks(self) -> dict[str, Entry]:
        return {name: entry for name, entry in self.picks.items() if name in self.trainer.finished}

    def pick_stored(self) -> None:
        """Default members that an earlier run has finished cost nothing, so they join at their full size."""
        project = self.trainer.project
        for name, entry in self.plan.items() if self.may_pick else ():
            if name not in self.picks and name in project.snapshots.latest():
                steps = member_steps(project, self.roster.runner(self.roster.member(name, self.roster.defaults[name])))
                if self.coordinator.holds(steps):
                    self._pick(name, entry)

    def pick_first(self, budget: float) -> None:
        for name, entry in islice(self.plan.items(), 1):
            seconds = FIRST_SHARE * budget * self.lanes
            plain = (
                {**entry, "blocks": ["default"]}
                if search_cost(self.shape) + estimate(entry, self.shape) > seconds
                else entry
            )
            self._pick(name, shrink(plain, self.shape, seconds, fewest_rows=FEWEST_ROWS))

    def top_up(self) -> None:
        """Keep the cores busy, but pick no further ahead than that, since each finished member sharpens the guesses."""
        while (
            self.may_pick
            and self.coordinator.has_room()
            and len(self.trainer.pending) <= self.coordinator.executor.capacity // 2
        ):
            for name, entry in self._wishes():
                if sized := self._sized(entry):
                    self._pick(name, sized)
                    break
            else:
                return

    def _pick(self, name: str, entry: Entry) -> None:
        self.picks[name] = entry
        self.trainer.add([self.roster.member(name, self.roster.own().get(name, self.roster.with_our_blocks(entry)))])

    def _wishes(self) -> Iterator[tuple[str, Entry]]:
        """The default plan, then each family's next member by its expected gain per second.

        A family's gain is taken to follow its weight in the blend, and to fall with the time spent on it already.
        """
        yield from ((name, entry) for name, entry in self.plan.items() if name not in self.picks)
        weight, spent = defaultdict[str, float](float), defaultdict[str, float](float)
        for name, entry in self.picks.items():
            weight[entry["model"]] += self.weights.get(name, 0.0)
            spent[entry["model"]] += self._cost(entry)
        wishes: list[tuple[str, Entry]] = []
        taken = {*self.picks, *self.roster.own()}
        for family in self.families:
            names = (f"{family}-{number}" for number in count(2))
            ladder = zip(names, further_members(self.shape, family), strict=False)
            fitting = ((name, entry) for name, entry in ladder if entry.get("parent", name) in (name, *self.picks))
            wishes += islice((wish for wish in fitting if wish[0] not in taken), 1)
        yield from sorted(
            wishes, key=lambda wish: (spent[wish[1]["model"]] + self._cost(wish[1])) / (weight[wish[1]["model"]] + 0.05)
        )

    def _sized(self, entry: Entry) -> Entry | None:
        """The member, at a size that will finish in time."""
        if "parent" in entry and entry["parent"] not in self.trainer.finished:
            return None
        left = self.deadline - time.monotonic()
        promised = sum(self._left(name) for name in self.trainer.pending if name in self.picks)
        seconds = min(left * self.shape.fits / 2, left * self.lanes - promised)
        searches = {name for pick in self.picks.values() for name in pick.get("blocks", ())}
        if any(name.startswith("search") and name not in searches for name in entry.get("blocks", ())):
            if search_cost(self.shape) * self._slowness(None) > seconds / 3:
                entry = {**entry, "blocks": ["default"]}
            else:
                seconds -= search_cost(self.shape) * self._slowness(None)
        has_booster = any(pick["model"] != "linear" for pick in self.picks.values())
        fewest = self.shape.rows / 2 if has_booster else FEWEST_ROWS
        seconds *= MEMBER_SHARE / self._slowness(entry["model"])
        entry = shrink(entry, self.shape, seconds, fewest_rows=fewest)
        return entry if estimate(entry, self.shape) <= seconds else None

    def _slowness(self, family: str | None) -> float:
        """Measured seconds over estimated ones. A family not yet tried is taken to be no quicker than estimated."""
        finished = self.finished_picks()
        own = [name for name, entry in finished.items() if entry["model"] == family][-3:]
        measured = sum(self.trainer.finished[name].seconds for name in own or finished)
        ratio = measured / sum(estimate(finished[name], self.shape) for name in own or finished) if finished else 1.0
        return max(ratio, 0.05 if own else 1.0)

    def _cost(self, entry: Entry) -> float:
        return estimate(entry, self.shape) * self._slowness(entry["model"])

    def _left(self, name: str) -> float:
        steps = self.trainer.pending[name][1].steps
        done = sum(self.coordinator.done[step].seconds for step in steps if step in self.coordinator.done)
        return max(self._cost(self.picks[name]) - done, 0.0)
