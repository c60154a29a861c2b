"""A competition's record in the store: found there if nothing has changed, and otherwise read from its files."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from oofstack.competition.assembly import assemble
from oofstack.competition.cells import Sheet, from_frame, loosely
from oofstack.competition.choices import Choices
from oofstack.competition.errors import UserError, listing
from oofstack.competition.folds import FoldPlan
from oofstack.competition.hashing import digest
from oofstack.competition.metrics import Metric
from oofstack.competition.settings import TABLES, Settings
from oofstack.competition.sheets import read_sheets
from oofstack.competition.side_tables import content_digest
from oofstack.competition.sources import FILE_KEYS, DataFile, choose_files, list_tables, locate
from oofstack.competition.steps import own_source
from oofstack.competition.store import FOLDS, Record, Store

_LATEST = digest("the latest contest")
_ROLES = ("train", "test", "sample")
_UNREAD = {"data", "kaggle", "secondary", "original_weight", "models", "budget", "device", *TABLES} - {"columns"}
"""Settings that have no bearing on what is read."""


@dataclass(frozen=True)
class Opened:
    record: Record
    keys: list[str]
    files: list[Path]
    tables: dict[str, DataFile | Sheet | None]


def open_record(
    settings: Settings, store: Store, workspace: Path, frames: Mapping[str, pd.DataFrame], metrics: Mapping[str, Metric]
) -> Opened:
    """Nothing is noted in the store until all has been read and checked, so a mistake leaves it as it was."""
    recipe = _recipe(settings, metrics)
    latest = store.find(_LATEST)
    if not frames and (settings.data is None or not settings.data.exists()):
        return _reopen(settings, store, latest, recipe)
    listed = list_tables(settings.data) if settings.data and not frames else []
    given = {name: from_frame(f"the {name} DataFrame", frame) for name, frame in frames.items() if frame is not None}
    # A setting that would name a file may name one of the DataFrames instead.
    names = {role: role if role in _ROLES else getattr(settings, role) for role in FILE_KEYS}
    framed = {role: given.pop(name) for role, name in names.items() if name in given}
    unframed = settings.model_copy(update=dict.fromkeys(["data", *framed])) if frames else settings
    files = choose_files(unframed, listed, workspace)
    sources: dict[str, DataFile | Sheet] = {**files, **framed}
    if "train" not in sources:
        raise UserError("The DataFrames should include one named 'train'.")
    declared = {name: locate(file, listed, settings.data, workspace) for name, file in settings.tables.items()}
    spare = {file.stem: file for file in listed if file not in (*files.values(), *declared.values())}
    tables: dict[str, DataFile | Sheet | None] = {**spare, **declared, **given}

    contents = {role: f"{source.name} {content_digest(source)}" for role, source in sources.items()}
    key = digest("contest", json.dumps([recipe, contents], sort_keys=True), own_source("competition"))
    place = str(settings.data.resolve()) if settings.data and not frames else ""
    record = store.find(key)
    if record is None:
        choices = Choices(settings)
        for role in filter(files.__contains__, _ROLES):
            choices.infer(role, files[role].name, "of its name")
        parts = assemble(choices, read_sheets(choices, sources), metrics)
        parts["facts"]["test_key"] = digest(*(contents.get(role, "") for role in ("test", "sample", "join")))
        _check_same_competition(store, latest, parts["facts"], place, workspace)
        parts["plan"] = _with_stored_folds(store, parts["plan"], choices.settings, parts["facts"])
        record = Record("contest", {name: store.put(value) for name, value in parts.items()})
        store.note(key, record)
        del parts
        pa.default_memory_pool().release_unused()
    elif latest is None or latest.parts != record.parts:
        _check_same_competition(store, latest, store.get(record.parts["facts"]), place, workspace)
    about = {"key": key, "place": place, "data": str(settings.data), "tables": json.dumps(list(tables))}
    current = Record("contest", record.parts, recipe=recipe | {"about": json.dumps(about)})
    if current != latest:
        store.note(_settings_key(recipe), current)
        store.note(_LATEST, current)
    paths = [source.path for source in (*sources.values(), *tables.values()) if isinstance(source, DataFile)]
    return Opened(record, [key, _LATEST, _settings_key(recipe)], list(dict.fromkeys(paths)), tables)


def _with_stored_folds(store: Store, plan: FoldPlan, settings: Settings, facts: Mapping[str, Any]) -> FoldPlan:
    """Folds are drawn once for these rows and settings, so that no upgrade can part new members from old ones."""
    if settings.scheme == "own":
        return plan
    terms = [getattr(settings, key) for key in ("scheme", "folds", "repeats", "seed", "holdout")]
    key = digest("folds", repr([*terms, facts["rows_key"], plan.rows]), store.pack(plan.scheme)[0])
    if record := store.find(key):
        return replace(plan, folds=store.get(record.parts["plan"]).folds)
    store.note(key, Record(FOLDS, {"plan": store.put(plan)}))
    return plan


def _recipe(settings: Settings, metrics: Mapping[str, Metric]) -> dict[str, str]:
    """Each setting that bears on what is read, and what the user's own metrics ask of the data."""
    recipe = {key: json.dumps(value) for key, value in settings.model_dump(mode="json", exclude=_UNREAD).items()}
    main = metrics.get(settings.metric or "")
    columns = [column for name in settings.secondary if name in metrics for column in metrics[name].columns]
    needs = main and (main.takes, main.tasks, main.numeric_loss, main.columns)
    return recipe | {"own metrics": json.dumps([needs, columns])}


def _settings_key(recipe: Mapping[str, str]) -> str:
    return digest("the contest under these settings", json.dumps(recipe))


def _reopen(settings: Settings, store: Store, latest: Record | None, recipe: Mapping[str, str]) -> Opened:
    """From the store alone, since the files are gone or there never were any."""
    about = json.loads(latest.recipe["about"]) if latest else {}
    if latest is None or (settings.data and str(settings.data) not in (about["data"], about["place"])):
        if settings.data:
            raise UserError(f"There is no folder or file {settings.data}. Give the competition's folder or its zip.")
        raise UserError("This workspace has no data yet. Give the competition's folder or zip, or its DataFrames.")
    settled = store.get(latest.parts["facts"])["settled"]
    changed = [
        key
        for key, value in recipe.items()
        if value not in (latest.recipe.get(key, value), json.dumps(settled.get(key, ...), default=repr))
    ]
    record = store.find(_settings_key(recipe)) if changed else latest
    if record is None:
        lost = f"{settings.data} is gone" if settings.data else "the DataFrames were not given"
        raise UserError(f"A change of {listing(changed)} needs the data, and {lost}. Supply it, or undo the change.")
    about = json.loads(record.recipe["about"])
    tables: dict[str, DataFile | Sheet | None] = dict.fromkeys([*json.loads(about["tables"]), *settings.tables])
    return Opened(record, [about["key"], _LATEST, _settings_key(recipe)], [], tables)


def _check_same_competition(
    store: Store, latest: Record | None, facts: Mapping[str, Any], place: str, workspace: Path
) -> None:
    if latest is None:
        return
    earlier_place = json.loads(latest.recipe["about"])["place"]
    if place and place == earlier_place:
        return
    earlier = store.get(latest.parts["facts"])
    old, new = ({*map(loosely, one["header"])} for one in (earlier, facts))
    old_target, new_target = ([*map(loosely, one["settled"]["target"])] for one in (earlier, facts))
    other_columns = 2 * len(old & new) <= min(len(old), len(new)) and old != new
    if other_columns or (place != earlier_place and old_target != new_target):
        raise UserError(
            f"The workspace {workspace} was made for another competition ({earlier_place or 'DataFrames'}, with the "
            f"target {listing(earlier['settled']['target'])}). Choose another with --workspace."
        )
