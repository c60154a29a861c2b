"""Arms that differ from a baseline member in one block, one column or some settings, and what each holds fixed."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from oofstack.ablation_bench import Bench, parts_of
from oofstack.competition.errors import listing, unknown
from oofstack.competition.folds import Fold
from oofstack.competition.steps import Source
from oofstack.features.block import Kinds
from oofstack.features.builtin.found import feature_name
from oofstack.features.graph import FeatureGraph, RowSet
from oofstack.features.search import search
from oofstack.models.member import Member
from oofstack.models.runner import Runner
from oofstack.project import Project

PROBE = "probe"
UNSAMPLED_COLUMNS = 60


def probe_member(project: Project, *, quick: bool) -> Member:
    """A fast LightGBM on the default blocks.

    Its share of columns follows the raw table, so it is the same in every arm. A narrow table's is all of them:
    otherwise one more column would change how many each tree draws, and a mere copy would seem to help.
    """
    share = float(np.clip(UNSAMPLED_COLUMNS / project.roster.shape.columns, 0.25, 1.0))
    entry = {"model": "lightgbm", "pace": 3.0, "feature_fraction": round(share, 2)}
    return project.roster.member(PROBE, entry | ({"pace": 4.0, "max_bin": 63} if quick else {}))


@dataclass(frozen=True)
class Trial:
    name: str
    kind: str
    having: Runner
    lacking: Runner


@dataclass(eq=False)
class Arms:
    bench: Bench
    member: Member
    notes: list[str] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        self.baseline = self.bench.runner(self.member)
        self.blocks, self.registry = self.baseline.member.blocks, self.bench.graph.registry
        self.own = [*self.registry.own, *self.registry.candidates]

    def present(self) -> list[str]:
        """The baseline's blocks, less built-in ones that yield nothing on this table."""
        return [name for name in self.blocks if name in self.own or self._columns(name)]

    def block(self, name: str) -> Trial:
        """Left out if the baseline has it, and otherwise added."""
        self.registry.closure([name])
        if name not in self.blocks:
            return Trial(name, "added block", self._arm(f"with {name}", blocks=(*self.blocks, name)), self.baseline)
        rest = tuple(other for other in self.blocks if other != name)
        if name == self.registry.ours("raw") and rest:
            self.notes.append(f"Without {name}, what the other blocks make of the raw columns was held fixed.")
        elif users := [other for other in rest if name in self.registry.closure([other])]:
            self.notes.append(f"Without {name}, what builds on it was held fixed: {listing(users)}.")
        # A model needs some frame to count the rows by, so the last block stays and its columns go.
        changes = {"blocks": rest} if rest else {"without": tuple(self._columns(name))}
        return Trial(name, "block", self.baseline, self._arm(f"without {name}", **changes))

    def column(self, name: str) -> Trial:
        """A raw column also leaves the built-in blocks that would bring it back in another form."""
        graph, kinds = self.bench.graph, self.bench.contest.kinds
        if name not in kinds:
            made = {column: block for block in self.blocks for column in self._columns(block)}
            if name not in made:
                raise unknown("column", name, [*kinds, *made])
            if users := [other for other in self.blocks if made[name] in self.registry.closure([other])[:-1]]:
                self.notes.append(f"Without {name}, what builds on its block was held fixed: {listing(users)}.")
        elif remade := [block for block in self.registry.closure(self.blocks) if self._reads(block, name)]:
            # Blocks that pick their columns by kind pass over ids.
            hidden = replace(graph.contest, kinds={**kinds, name: "id"})
            graph = _ReducedGraph(**parts_of(graph, hidden), full=graph, remade=remade)
        without = (*self.member.without, name, feature_name(("count", name)))
        return Trial(name, "column", self.baseline, replace(self._arm(f"without {name}", without=without), graph=graph))

    def setting(self, changes: Mapping[str, Any]) -> Trial:
        """All the changes together."""
        roster, title = self.bench.project.roster, ", ".join(f"{key}={value}" for key, value in changes.items())
        entry = self.member.changed(changes)
        if entry["model"] != self.member.model:  # one family's settings mean nothing to another
            entry = {**self.member.model_copy(update={"settings": {}, "picks": {}}).entry(), **changes}
        member = roster.member(self._title(f"with {title}"), entry)
        roster.check_member(member)
        return Trial(title, "setting", self.bench.runner(member), self.baseline)

    def held_fixed(self, trials: Sequence[Trial]) -> list[str]:
        """What may still carry the information that an arm lacks."""
        kinds, notes = {trial.kind for trial in trials}, []
        searches = [name for name in self.blocks if self.registry[name].planner is search]
        if not searches:
            notes.append(
                f"Judged by {'the fast probe' if self.member.name == PROBE else self.member.name}, on "
                f"{listing(self.present())}. The built-in search was held out of the baseline, so it rebuilt nothing."
            )
        else:
            notes.append(f"Judged by {self.member.name}, on {listing(self.present())}.")
            if kinds & {"block", "added block"}:
                notes.append(
                    f"The columns of {listing(searches)} were held fixed in both arms, and may duplicate a block. "
                    "The default probe takes no search."
                )
        if added := [trial.name for trial in trials if trial.kind == "added block"]:
            notes.append(f"Not in the baseline, so judged by adding each in turn: {listing(added)}.")
        if raw := [trial.name for trial in trials if trial.kind == "column" and trial.name in self.bench.contest.kinds]:
            fixed = [block for block in self.blocks if any(self._is_fixed(block, name) for name in raw)]
            notes.append(
                "A raw column also left the built-in blocks that pick it up, such as counts, dates and the search."
                + (f" These were held fixed, and may still carry it: {listing(fixed)}." if fixed else "")
            )
        if self.member.parent and kinds != {"setting"}:
            notes.append(f"The parent, {self.member.parent}, was held fixed, with all its own blocks and columns.")
        return notes

    def _arm(self, title: str, **changes: Any) -> Runner:
        before = self.baseline.member
        member = before.model_copy(update={"name": self._title(title), **changes})

        def changed(picked: Sequence[str]) -> list[str]:
            """A fold's own choice of blocks loses and gains what the member's list does."""
            return [name for name in member.blocks if name in picked or name not in before.blocks] or [*member.blocks]

        picks = {
            fold: pick | {"blocks": changed(pick["blocks"])} if "blocks" in pick else pick
            for fold, pick in member.picks.items()
        }
        return replace(self.baseline, member=member.model_copy(update={"picks": picks}))

    def _title(self, change: str) -> str:
        """An arm is a member, so its name must be one that a member may have."""
        return re.sub(r"[^\w.+-]+", "-", f"{self.member.name} {change}")[:80]

    def _columns(self, block: str) -> list[str]:
        graph = self.bench.graph
        return list(self.bench.project.coordinator.get(graph.values(block, graph.contest.plan.folds[0], graph.train)))

    def _is_fixed(self, block: str, column: str) -> bool:
        """The user's blocks, and ours with columns of the user's choosing, might not work without the column."""
        found = self.registry[block]
        plain_counts = block == self.registry.ours("counts") and self.bench.contest.plan.scheme.times is None
        by_kind = isinstance(found.columns, Kinds) or plain_counts
        return block in self.own or not by_kind or repr(column) in repr(found.params)

    def _reads(self, block: str, column: str) -> bool:
        """Whether the block must be made again. `raw` and `counts` need not be, as their columns go by name."""
        taken = self.registry[block].columns
        if self._is_fixed(block, column) or block == self.registry.ours("raw") or not isinstance(taken, Kinds):
            return False
        may_change_kind = self.bench.graph.prepare is not None
        by_others = any(self._reads(other, column) for other in self.registry.upstream(block))
        return self.bench.contest.kinds[column] in taken.names or may_change_kind or by_others


@dataclass(eq=False, kw_only=True)
class _ReducedGraph(FeatureGraph):
    """Makes some blocks again, and takes all else from the `full` graph."""

    full: FeatureGraph
    remade: Sequence[str]

    def rows(self, rows: RowSet) -> Source:
        return self.full.rows(rows)

    def values(self, name: str, fold: Fold, rows: RowSet) -> Source:
        return super().values(name, fold, rows) if name in self.remade else self.full.values(name, fold, rows)
