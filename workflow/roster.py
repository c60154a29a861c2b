"""A workspace's members as they stand today, and a runner for each."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from types import ModuleType
from typing import Any

from oofstack.competition.errors import UserError, unknown
from oofstack.competition.steps import Step
from oofstack.features.defaults import default_blocks
from oofstack.features.graph import FeatureGraph
from oofstack.models.costs import Shape
from oofstack.models.families import BUILT_IN, Family, check_settings, find_family
from oofstack.models.member import Member, make_member
from oofstack.models.portfolio import default_plan
from oofstack.models.runner import PickedRunner, Runner
from oofstack.workspace import BLOCKS, Workspace

Entry = Mapping[str, Any]


class OtherFoldsError(UserError):
    """A member's picks, or its parent's, were cross-fitted on other folds than today's."""


@dataclass(eq=False)
class Roster:
    graph: FeatureGraph
    families: Mapping[str, Family]
    entries: dict[str, Entry]
    """The user's own members."""
    module: ModuleType | None
    workspace: Workspace
    run: Callable[[list[Step]], None]
    _runners: dict[str, tuple[Member, Runner]] = field(default_factory=dict, init=False)

    @cached_property
    def shape(self) -> Shape:
        return Shape.of(self.graph.contest)

    @property
    def all_families(self) -> list[str]:
        return [*BUILT_IN, *self.families]

    @property
    def budget_record(self) -> dict[str, Any]:
        """What budgets have bought so far, for these rows, folds and families."""
        contest = self.graph.contest
        terms = [contest.rows_key, contest.plan.key, contest.metric.name, list(contest.settings.models)]
        record: dict[str, Any] = self.workspace.read("budget", {})
        return record if record.get("terms") == terms else {"terms": terms, "budget": 0, "picks": {}}

    @cached_property
    def defaults(self) -> dict[str, Entry]:
        plan = default_plan(self.shape, self.graph.contest.settings.models)
        return {name: self.with_our_blocks(entry) for name, entry in plan.items()}

    def with_our_blocks(self, entry: Entry) -> Entry:
        """The portfolio means the built-in blocks, even where one of the user's has the same name."""
        return {**entry, "blocks": list(map(self.graph.registry.ours, entry["blocks"]))} if "blocks" in entry else entry

    def planned(self) -> Mapping[str, Entry]:
        """The default plan, or under a budget the members that it has picked."""
        if not self.graph.contest.settings.budget:
            return self.defaults
        return {name: self.with_our_blocks(entry) for name, entry in self.budget_record["picks"].items()}

    def own(self) -> dict[str, Entry]:
        """An entry named after a default member changes that member."""
        base = {**self.defaults, **self.planned()}
        changed = {
            name: entry if "model" in entry else {**base.get(name, {}), **entry} for name, entry in self.entries.items()
        }
        return {name: {"model": name} for name in self.families} | changed

    def members(self) -> dict[str, Member]:
        entries = {**self.planned(), **self.own()}
        return {name: self.member(name, entry) for name, entry in entries.items()}

    def member(self, name: str, entry: Entry) -> Member:
        return make_member(name, {key: self.resolved(value) for key, value in entry.items()})

    def check(self) -> None:
        for name in self.graph.contest.settings.models:
            find_family(name, self.families)
        for name, entry in self.own().items():
            self.check_member(self.member(name, entry))

    def check_member(self, member: Member) -> None:
        family = find_family(member.model, self.families)
        self.graph.registry.closure(self.blocks(member.blocks))
        member.options.check(self.graph.contest.truth)
        if member.settings and not family.libraries:
            family.load().check(member.settings)
        elif member.settings:  # a family's library is slow to load and may clash with another's, so a worker checks
            params = {"family": family, "settings": member.settings}
            self.run([Step("analysis", member.name, "settings", check_settings, {}, params, family.libraries)])

    def check_names(self, names: Iterable[str]) -> None:
        for name in names:
            known = [*self.graph.registry.names, *self.members(), "prepare"]
            if name not in known:
                raise unknown("block or member", name, known)

    def blocks(self, names: Iterable[str]) -> tuple[str, ...]:
        """With "default" spelt out."""
        groups = (default_blocks(self.graph) if name == "default" else [name] for name in names)
        return tuple(dict.fromkeys(name for group in groups for name in group))

    def runner(self, member: Member, children: tuple[str, ...] = ()) -> Runner:
        if member.name in self._runners and self._runners[member.name][0] == member:
            return self._runners[member.name][1]
        if member.picks and member.picked_on != self.graph.contest.plan.key:
            raise OtherFoldsError(
                f"{member.name!r} was tuned on other folds, so these would flatter it. Tune it again."
            )
        parent = None
        if member.parent is not None:
            if member.name in children:
                raise UserError(f"Members are each other's parents: {' -> '.join([*children, member.name])}.")
            known = {name: self.member(name, entry) for name, entry in self.defaults.items()} | self.members()
            if member.parent not in known:
                raise unknown("member to be a parent called", member.parent, known)
            parent = self.runner(known[member.parent], (*children, member.name))
        spelt = member.model_copy(update={"blocks": self.blocks(member.blocks)})
        if not spelt.blocks:
            raise UserError(f"The member {member.name!r} has no blocks.")
        kind = PickedRunner if member.picks else Runner
        self._runners[member.name] = member, kind(spelt, find_family(member.model, self.families), self.graph, parent)
        return self._runners[member.name][1]

    def resolved(self, value: Any) -> Any:
        """The text "blocks.NAME" stands for a function in `blocks.py`, such as an objective or an outlier rule."""
        if not isinstance(value, str) or not value.startswith("blocks.") or not value[7:].isidentifier():
            return value
        defined = vars(self.module) if self.module else {}
        if value[7:] not in defined:
            raise unknown(
                f"function in {BLOCKS} called", value[7:], [name for name in defined if callable(defined[name])]
            )
        return defined[value[7:]]
