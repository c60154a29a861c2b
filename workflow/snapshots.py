"""Finished members, kept with their recipes and predictions through edits, upgrades and `clean`."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from oofstack.competition.contest import Contest
from oofstack.competition.errors import UserError, unknown
from oofstack.competition.hashing import digest
from oofstack.competition.predictions import Predictions
from oofstack.competition.store import Ref, Store
from oofstack.workspace import Workspace

IMPORTED = "import"


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def test_key(contest: Contest, family: str) -> str:
    """An import knows the test rows by their ids alone."""
    return digest("\n".join(contest.test_ids)) if family == IMPORTED else contest.test_key


@dataclass(frozen=True)
class Snapshot:
    name: str
    family: str
    recipe: dict[str, Any]
    oof: Ref
    """`Predictions` with no test values."""
    rows_key: str
    plan_key: str | None
    metric: str
    score: float | None
    stderr: float | None
    folds: list[float | None]
    seconds: float
    test: Ref | None = None
    """(fold, test row, output)."""
    test_key: str | None = None
    """Identifies the rows that `test` is for."""
    rounds: int | None = None
    fitted: dict[str, Any] = field(default_factory=dict)
    """What predicting other rows takes: see `saved.py`."""
    number: int = 0
    date: str = ""

    @property
    def id(self) -> str:
        return f"{self.name}@{self.number}"

    def test_for(self, contest: Contest) -> Ref | None:
        """Its stored test values, if they are for this contest's test rows."""
        return self.test if self.test and self.test_key == test_key(contest, self.family) else None

    def row(self) -> dict[str, Any]:
        """What users are shown of it."""
        shown = ("name", "family", "metric", "score", "stderr", "folds", "seconds", "rounds", "recipe", "date")
        return {name: getattr(self, name) for name in shown} | {"snapshot": self.id}


class Snapshots:
    def __init__(self, workspace: Workspace, store: Store) -> None:
        self._workspace, self._store = workspace, store
        found = sorted((Snapshot(**record) for record in workspace.read_all("snapshots")), key=lambda one: one.number)
        self._by_id = {snapshot.id: snapshot for snapshot in found}

    def all(self) -> list[Snapshot]:
        return list(self._by_id.values())

    def latest(self) -> dict[str, Snapshot]:
        return {snapshot.name: snapshot for snapshot in self._by_id.values()}

    def find(self, name: str) -> Snapshot:
        """By `name@number`, or the latest of a name."""
        self.check_known(name)
        return (self._by_id | self.latest())[name]

    def check_known(self, name: str, also: Iterable[str] = ()) -> None:
        known = [*also, *self.latest(), *self._by_id]
        if name not in known:
            raise unknown("member, snapshot or ensemble", name, known)

    def keep(self, snapshot: Snapshot) -> Snapshot:
        """One with the recipe and predictions of its member's latest is that one. Any other gets a new number."""
        snapshot = replace(snapshot, recipe=json.loads(json.dumps(snapshot.recipe, default=_function_name)))
        last = self.latest().get(snapshot.name)
        same_test = last and (snapshot.test is None or last.test in (None, snapshot.test))
        if last and same_test and (last.oof, last.recipe) == (snapshot.oof, snapshot.recipe):
            # An edit may reach the test rows alone, and then the earlier test values are stale.
            unedited = last.fitted.get("relies on") == snapshot.fitted.get("relies on")
            test = last if unedited and not snapshot.test else snapshot
            snapshot = replace(snapshot, number=last.number, date=last.date, test=test.test, test_key=test.test_key)
        else:
            snapshot = replace(snapshot, number=last.number + 1 if last else 1, date=now())
        self._workspace.write(f"snapshots/{snapshot.id}", asdict(snapshot))
        self._by_id[snapshot.id] = snapshot
        return snapshot

    def predictions(self, snapshot: Snapshot, contest: Contest | None = None) -> Predictions:
        """With `contest`, for its rows: which must be the snapshot's, but for any extra ones."""
        self.check_sound(snapshot, contest)
        found: Predictions = self._store.get(snapshot.oof)
        return found if contest is None else found.resized(contest.plan.rows)

    def check_sound(self, snapshot: Snapshot, contest: Contest | None = None) -> None:
        if contest is not None and snapshot.rows_key != contest.rows_key:
            raise UserError(f"{snapshot.id} was made for other rows or labels. Use `train --from {snapshot.id}`.")
        if not self._store.holds(snapshot.oof):
            self._workspace.forget_receipt()
            raise UserError(f"The stored predictions of {snapshot.id} are damaged. Train or import it again.")


def _function_name(value: Any) -> str:
    """One from `blocks.py` comes out as `blocks.NAME`, which a recipe can name it by."""
    return f"{value.__module__}.{value.__qualname__}" if hasattr(value, "__qualname__") else repr(value)
