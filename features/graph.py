"""Which steps make a block's columns, for a fold and a set of rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from oofstack.competition.contest import Contest
from oofstack.competition.errors import UserError, unknown
from oofstack.competition.fingerprint import fingerprint
from oofstack.competition.folds import Fold
from oofstack.competition.hashing import derive_seed, digest
from oofstack.competition.losses import Loss, working_truth
from oofstack.competition.steps import Input, Source, Step
from oofstack.competition.store import Ref, Store
from oofstack.features import fitting, functions
from oofstack.features.block import Block
from oofstack.features.frames import where
from oofstack.features.probe import Probe
from oofstack.features.registry import Registry


@dataclass(frozen=True)
class RowSet:
    """The training rows, the test rows, new rows, or a chunk of one of these."""

    name: str
    ref: Ref
    whole: "RowSet | None" = None
    span: tuple[int, int] = (0, 0)

    def __str__(self) -> str:
        return f"{self.name} rows" + (f" from {self.span[0]}" if self.whole else "")


@dataclass(eq=False)
class FeatureGraph:
    """Builds each step once, and runs none. `folder` is where blocks' declared files are."""

    contest: Contest
    store: Store
    registry: Registry
    probe: Probe
    prepare: Block | None = None
    folder: Path = Path()
    saved: Mapping[str, Ref] = field(default_factory=dict)
    """Fitted states to apply, under the names that `states` gave them, in place of fitting."""
    _made: dict[tuple[object, ...], Any] = field(default_factory=dict, init=False)

    @cached_property
    def train(self) -> RowSet:
        return RowSet("train", self.contest.train)

    @cached_property
    def test(self) -> RowSet | None:
        return None if self.contest.test is None else RowSet("test", self.contest.test)

    @cached_property
    def truth(self) -> Ref:
        return self.store.put(self.contest.truth)

    @cached_property
    def step_memory(self) -> int:
        """Roughly the bytes that a step on the training rows takes: the mapped frames, and a copy or two of them."""
        return 16 * self.contest.plan.rows * (len(self.contest.kinds) + 30)

    def fold_ref(self, fold: Fold) -> Ref:
        return Ref(self._once(("fold", fold), lambda: self.store.put(fold)))

    def rows(self, rows: RowSet) -> Source:
        """The rows as blocks see them: mended by `@prepare`, if there is one."""
        if (prepare := self.prepare) is None:
            return rows.ref

        def build() -> Step:
            params = {**self._params(prepare), "check": rows == self.train}
            return Step("block", prepare.name, str(rows), functions.prepare_rows, {"rows": rows.ref}, params)

        return self._step(("prepare", rows), build)["values"]

    def values(self, name: str, fold: Fold, rows: RowSet) -> Source:
        """A block's columns for these rows, as the fold's models see them."""
        block, fold = self._block(name), self._own_fold(name, fold)
        if block.learns and rows == self.train:
            return self._fit(name, fold)["values"]
        if not block.learns and block.scope == "table" and rows.whole is None:
            return self._table(name, fold, rows if rows.name == "new" else None)[rows.name]
        return self._applied(name, fold, rows)["values"]

    def states(self, names: list[str], fold: Fold) -> dict[str, Source]:
        """What these blocks, and those that they build on, have learnt for the fold."""
        learners = [name for name in self.registry.closure(names) if self._block(name).learns]
        return dict(self._state(name, self._own_fold(name, fold)) for name in learners)

    def planned(self, name: str, fold: Fold) -> Source:
        """The parameters that a block's planner chose in this fold."""

        def build() -> Step:
            block = self._block(name)
            inputs = {**self._inputs(name, fold, self.train), **self.labelled(fold)}
            params = {
                "code": block,
                "setting": self._setting(block),
                "seed": self._seed(name, fold),
                "probe": self.probe,
            }
            return Step("block", name, f"choice in {fold.name}", fitting.plan_block, inputs, params, ("lightgbm",))

        return self._step(("plan", name, fold), build)["params"]

    def per_fold(self, name: str) -> bool:
        """Whether the block's columns differ between folds. Without labels, only time makes them."""
        block = self._block(name)
        in_time = block.learns and self.contest.plan.scheme.times is not None
        return block.supervised or block.planner is not None or in_time or any(map(self.per_fold, self._upstream(name)))

    def identities(self, names: list[str]) -> dict[str, str]:
        """For each block behind these, a digest of all that a saved state or model relies on staying the same."""
        blocks = [*filter(None, [self.prepare]), *map(self._block, self.registry.closure(names))]
        return {block.name: self._once(("identity", block), lambda: self._identity(block)) for block in blocks}  # noqa: B023

    def _identity(self, block: Block) -> str:
        return fingerprint([block, self._params(block)["files"], self._tables(block)])

    def _once(self, key: tuple[object, ...], build: Callable[[], Any]) -> Any:
        if key not in self._made:
            self._made[key] = build()
        return self._made[key]

    def _step(self, key: tuple[object, ...], build: Callable[[], Step]) -> Step:
        step: Step = self._once(key, lambda: replace(build(), memory=self.step_memory))
        return step

    def _block(self, name: str) -> Block:
        def build() -> Block:
            self.registry.closure([name])  # refuses a circle
            return replace(self.registry[name], enabled=True)  # switching a candidate on recomputes nothing

        block: Block = self._once(("block", name), build)
        return block

    def _upstream(self, name: str) -> list[str]:
        return [other for other in self.registry.upstream(name) if other not in self._tables(self._block(name))]

    def _own_fold(self, name: str, fold: Fold) -> Fold:
        return fold if self._once(("per fold", name), lambda: self.per_fold(name)) else self.contest.plan.refit

    def _seed(self, name: str, fold: Fold) -> int:
        return derive_seed(self.contest.settings.seed, name, fold.name)

    def _setting(self, block: Block) -> functions.Setting:
        def build() -> functions.Setting:
            contest = self.contest
            time = contest.settings.time if contest.plan.scheme.times is not None else None
            offered = {"seed": contest.settings.seed, "time": contest.settings.time, "id_column": contest.id_column}
            supplied = {
                name: value for name, value in offered.items() if block.built_in and name in block.parameter_names
            }
            kinds = {name: kind for name, kind in contest.kinds.items() if kind in ("id", "text")}
            return functions.Setting(kinds, supplied, time)

        setting: functions.Setting = self._once(("setting", block), build)
        return setting

    def _params(self, block: Block) -> dict[str, Any]:
        def contents() -> list[str]:
            for name in block.files:
                if not (self.folder / name).is_file():
                    raise UserError(f"{where(block)} declares the file {self.folder / name}, which does not exist.")
            return [digest((self.folder / name).read_bytes()) for name in block.files]

        return {"code": block, "setting": self._setting(block), "files": self._once(("files", block), contents)}

    def _tables(self, block: Block) -> dict[str, Input]:
        """The side tables that a block asks for, by the name of the argument that takes each."""

        def build() -> dict[str, Input]:
            contest, tables = self.contest, dict[str, Input]()
            if block.built_in and "original" in block.parameter_names:
                if contest.original is None or contest.original_truth is None:
                    raise UserError(f"The block {block.name!r} needs --original, with rows that every fold may fit on.")
                tables["original"] = contest.original
                tables["original_truth"] = self.store.put(working_truth(self._loss, contest.original_truth))
            for argument in block.arguments:
                if argument in contest.table_names:
                    tables[argument] = contest.table(argument)
                elif argument not in self.registry and argument not in tables:
                    what = f"block or side table (an argument of the block {block.name!r}) called"
                    error = unknown(what, argument, [*contest.table_names, *self.registry.names])
                    raise UserError(f"{error} A side table is declared under [tables] in competition.toml.")
            if isinstance(block.params.get("table"), str):
                tables["table"] = contest.table(block.params["table"])
            return tables

        found: dict[str, Input] = self._once(("tables", block), build)
        return found

    @cached_property
    def _loss(self) -> Loss:
        return self.contest.metric.loss(self.contest.truth)

    def labelled(self, fold: Fold) -> dict[str, Input]:
        """The inputs of a step that learns from a fold's labels."""
        return {
            "truth": self._once(("truth",), lambda: self.store.put(working_truth(self._loss, self.contest.truth))),
            "scheme": self._once(("scheme",), lambda: self.store.put(self.contest.plan.scheme)),
            "fold": self.fold_ref(fold),
        }

    def _inputs(self, name: str, fold: Fold, rows: RowSet) -> dict[str, Input]:
        upstream = {other: self.values(other, fold, rows) for other in self._upstream(name)}
        return {"rows": self.rows(rows), "upstream": upstream}

    def _detail(self, name: str, fold: Fold, what: object) -> str:
        return f"{what}, {fold.name}" if self.per_fold(name) else str(what)

    def _fit(self, name: str, fold: Fold) -> Step:
        def build() -> Step:
            block = self._block(name)
            inputs = {
                **self._inputs(name, fold, self.train),
                **(self.labelled(fold) if block.supervised else {"truth": None, "scheme": None}),
                "fold": self.fold_ref(fold),
                "tables": self._tables(block),
                "planned": self.planned(name, fold) if block.planner else None,
            }
            params = {**self._params(block), "seed": self._seed(name, fold)}
            libraries = getattr(block.maker, "libraries", ())
            return Step("block", name, self._detail(name, fold, "fit"), fitting.fit_block, inputs, params, libraries)

        return self._step(("fit", name, fold), build)

    def _state(self, name: str, fold: Fold) -> tuple[str, Source]:
        title = f"{name}, {fold.name}"
        return title, self.saved.get(title) or self._fit(name, fold)["state"]

    def _applied(self, name: str, fold: Fold, rows: RowSet) -> Step:
        return self._step(("values", name, fold, rows), lambda: self._apply(name, fold, rows))

    def _apply(self, name: str, fold: Fold, rows: RowSet) -> Step:
        block, detail = self._block(name), self._detail(name, fold, rows)
        if block.learns:
            inputs = {**self._inputs(name, fold, rows), "state": self._state(name, fold)[1]}
            params = self._params(block)
            return Step(
                "block", name, detail, fitting.apply_block, inputs, params, getattr(block.maker, "libraries", ())
            )
        if block.scope == "table" and rows.whole is not None:
            whole = self.values(name, fold, rows.whole)
            return Step("block", name, detail, functions.take_span, {"values": whole}, {"span": rows.span})
        inputs = {**self._inputs(name, fold, rows), "tables": self._tables(block)}
        if block.built_in or rows == self.train:
            return Step("block", name, detail, functions.compute_rows, inputs, self._params(block))
        anchors = self._applied(name, fold, self.train)["anchors"]
        return Step(
            "block", name, detail, functions.compute_anchored, inputs | {"anchors": anchors}, self._params(block)
        )

    def _table(self, name: str, fold: Fold, new: RowSet | None) -> Step:
        def build() -> Step:
            block, sets = self._block(name), [rows for rows in (self.train, self.test, new) if rows is not None]
            inputs: dict[str, Input] = {
                "rows": {rows.name: self.rows(rows) for rows in sets},
                "upstream": {
                    other: {rows.name: self.values(other, fold, rows) for rows in sets}
                    for other in self._upstream(name)
                },
                "tables": self._tables(block),
            }
            detail = self._detail(name, fold, new or "all rows")
            return Step("block", name, detail, functions.compute_table, inputs, self._params(block))

        return self._step(("table", name, fold, new), build)
