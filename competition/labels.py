"""From the target's cells to the task, the metric and the labels."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from oofstack.competition import limits
from oofstack.competition.arrays import Array
from oofstack.competition.cells import TEXT, Cells, Sheet, as_text, encoded, stacked
from oofstack.competition.choices import Choices
from oofstack.competition.errors import UserError, listing, unknown
from oofstack.competition.layout import Layout, match_names
from oofstack.competition.metrics import Metric, find_metric
from oofstack.competition.numerals import ODD_SHARE, to_numbers
from oofstack.competition.truth import Task, Truth

_YES = ("true", "yes", "y", "t", "positive", "pos")
_NO = ("false", "no", "n", "f", "negative", "neg")
_FEW_LEVELS = 20


@dataclass(frozen=True)
class _Target:
    """What the target's cells hold."""

    name: str
    several: bool
    rows: int
    levels: int
    classes: list[str]
    """In rising order. Empty where there are more than any task can take."""
    numeric: bool
    whole: bool
    odd: str | None
    """A stray word among numbers."""

    def fits(self, task: Task) -> bool:
        if task in ("regression", "ranking"):
            return self.numeric and not (self.several and task == "ranking")
        if task == "binary":
            return self.levels == 2
        few = self.levels <= _FEW_LEVELS or (self.whole and self.levels <= self.rows / 5)
        return not self.several and (few or not self.numeric)

    def __str__(self) -> str:
        stray = f", and {self.odd!r} is not a number" if self.odd else ""
        values = f" ({listing(self.classes, 5)})" if self.classes else ""
        return f"the target {self.name} has {self.levels:,} different values{values}{stray}"


def _describe(train: Sheet, targets: Sequence[str]) -> _Target:
    cells = stacked([train[name] for name in targets])
    values = cells.drop_null().unique()
    numbers, odd = to_numbers(values)
    numeric = not odd.any() and bool(np.isfinite(numbers).any())
    if numeric:
        known = np.flatnonzero(np.isfinite(numbers))
        values = values.take(known[np.unique(numbers[known], return_index=True)[1]])
        numbers = numbers[known]
    classes = as_text(values).to_pylist() if len(values) <= limits.CLASSES else []
    stray = values[int(odd.argmax())].as_py() if not numeric and 0 < odd.sum() <= max(ODD_SHARE * len(odd), 1) else None
    whole = numeric and bool((numbers == np.rint(numbers)).all())
    name = listing(map(repr, targets))
    ordered = classes if numeric else sorted(classes)
    return _Target(name, len(targets) > 1, len(train), len(values), ordered, numeric, whole, stray)


def find_truth(
    choices: Choices, train: Sheet, sample: Sheet | None, shape: Layout | None, own: Mapping[str, Metric]
) -> tuple[Truth, Metric]:
    """Settle the metric, the task and the positive class. Labels are NaN in rows that have none."""
    targets = choices.settings.target or []
    target = _describe(train, targets)
    if target.levels < 2:
        raise UserError(f"There is nothing to learn from {train.name}: {target}. Check --target.")
    asked = shape.outputs if shape and shape.per != "period" else []
    per_class = len(asked) == target.levels and bool(target.classes and match_names(asked, target.classes))
    placeholders = stacked([sample[name][:1000] for name in asked]) if sample and asked else None
    if target.whole and placeholders is not None and "." not in "".join(as_text(placeholders.drop_null()).to_pylist()):
        # pandas saves 1 as 1.0 in a column with a gap, and the competition would not know that label.
        target = replace(target, classes=[re.sub(r"\.0*$", "", name) for name in target.classes])
    if choices.settings.metric is None:
        choices.infer("metric", *_implied_metric(choices, target, placeholders, per_class and not target.several))
    settings = choices.settings
    metric = find_metric(settings.metric or "", own, ranking=bool(settings.query) or settings.task == "ranking")
    task = _choose_task(choices, target, metric, per_class)
    classes = _order_classes(choices, target, task, metric, asked)
    truth = Truth(task, np.empty((0, len(targets))), tuple(targets), tuple(classes))
    labels = read_labels(train, truth)
    if alike := [name for name in classes if name != name.lower() and name.lower() in classes]:
        choices.notes.append(
            f"Classes differ only in letter case, as {alike[0]!r} and {alike[0].lower()!r}. Is that meant?"
        )
    if metric.loss(truth) == "squared_log" and (labels < 0).any():
        raise UserError(f"The metric {metric.name!r} takes logs, but {target.name} has negative values. Try rmse.")
    if task == "ranking" and (labels < 0).any():
        raise UserError(f"Relevance cannot be negative, but {target.name} is in places. Shift it to start at 0.")
    return Truth(task, labels, truth.targets, truth.classes), metric


def _implied_metric(choices: Choices, target: _Target, placeholders: Cells | None, per_class: bool) -> tuple[str, str]:
    settings = choices.settings
    by_task = {"ranking": "ndcg@10", "ordinal": "qwk", "regression": "rmse"}
    task = settings.task or ("ranking" if settings.query else "ordinal" if settings.classes else "")
    if task in by_task:
        return by_task[task], f"it is the usual one for {task} tasks"
    if per_class:
        return "logloss", "the sample has a column per class"
    if target.odd and target.levels > _FEW_LEVELS:
        raise UserError(f"It is not clear what to predict: {target}. Mend that cell, or give --metric.")
    if placeholders is not None and len(placeholders.drop_null()):
        values = as_text(placeholders.drop_null().unique())
        if target.levels == 2 and np.isin(to_numbers(values)[0], (0, 1)).all():
            raise UserError(
                "The sample holds only 0 and 1, which could be labels or probabilities. "
                "Give the competition's metric, as in --metric accuracy or --metric auc."
            )
        labelled = not target.numeric or (target.whole and target.levels <= _FEW_LEVELS)
        if labelled and not np.isnan(_positions(values, target.classes)).any():
            return "accuracy", "the sample holds class names"
        words = values[0].as_py().split()
        if len(words) > 1 and not np.isnan(_positions(pa.array(words, TEXT), target.classes)).any():
            return f"map@{len(words)}", f"the sample holds {len(words)} class names in a cell"
    if target.levels == 2:
        return "auc", "the target has two classes, and nothing asks for labels"
    if target.numeric and task != "multiclass":
        return "rmse", "the target is a number"
    return "accuracy", "the target holds class names"


def _choose_task(choices: Choices, target: _Target, metric: Metric, per_class: bool) -> Task:
    settings = choices.settings
    natural: Task = "regression" if target.numeric and not per_class else "multiclass"
    natural = "binary" if target.levels == 2 else "ordinal" if settings.classes else natural
    natural = "ranking" if settings.query else natural
    options = [settings.task] if settings.task else [natural, *metric.tasks]
    fitting = [task for task in options if task in metric.tasks and target.fits(task)]
    if not fitting and settings.task in ("multiclass", "ordinal") and not target.several:
        fitting = [task for task in options if task in metric.tasks]
    if not fitting:
        stated = f"`task` is {settings.task} and " if settings.task else ""
        raise UserError(
            f"The metric {metric.name!r} is for {' or '.join(metric.tasks)} tasks, but {stated}{target}. "
            "Check --metric and --target."
        )
    if fitting[0] == "ranking" and not settings.query:
        raise UserError(f"The metric {metric.name!r} ranks rows within queries. Name their column with --query.")
    choices.infer("task", fitting[0], f"the target has {target.levels:,} values, and the metric is {metric.name}")
    return fitting[0]


def _order_classes(choices: Choices, target: _Target, task: Task, metric: Metric, asked: list[str]) -> list[str]:
    settings, classes = choices.settings, target.classes
    if settings.positive is not None and task != "binary":
        raise UserError(f"`positive` is set, but the task is {task}: {target}. Remove it.")
    if task in ("regression", "ranking"):
        return []
    limits.check_classes(target.name, target.levels)
    if settings.classes and task != "binary":
        places = _positions(pa.array(classes, TEXT), settings.classes)
        if np.isnan(places).any() or len(set(settings.classes)) < len(settings.classes):
            raise UserError(f"`classes` should list each level of the target once: {listing(classes)}.")
        return list(settings.classes)
    if task != "binary":
        if not target.numeric and (task == "ordinal" or metric.tasks[0] == "ordinal"):
            raise UserError(f"The order of the levels matters, and {target}. List them, lowest first, in `classes`.")
        return classes
    lowered = [name.lower() for name in classes]
    if len(asked) == 1 and asked[0].lower() in lowered:
        choices.infer("positive", classes[lowered.index(asked[0].lower())], "the sample's column is named after it")
    elif lowered[0] in _YES or lowered[1] in _NO:
        choices.infer("positive", classes[0], "it means yes")
    choices.infer("positive", classes[1], "it is the later of the two classes in sorted order")
    positive = choices.settings.positive or ""
    place = _positions(pa.array([positive], TEXT), classes)[0]
    if np.isnan(place):
        raise unknown("class", positive, classes)
    choices.notes.append(f"The positive class is {classes[int(place)]!r}.")
    return classes if place else classes[::-1]


def read_labels(sheet: Sheet, like: Truth) -> Array:
    """(row, target) labels in the terms of `like`, NaN where a cell is empty or holds no known class."""
    columns = [sheet[name] for name in like.targets]
    labels = [_positions(cells, like.classes) if like.classes else to_numbers(cells)[0] for cells in columns]
    values = np.stack(labels, axis=1).astype(np.float64)
    return np.where(np.abs(values) <= np.finfo(np.float32).max, values, np.nan)


def _positions(cells: Cells, classes: Sequence[str]) -> Array:
    """(row,): each cell's place among `classes`, by its spelling or else by its meaning: 1.0 and Yes are 1."""
    codes, values = encoded(as_text(cells))
    exact = {name: place for place, name in enumerate(classes)}
    meant = {meaning: place for place, meaning in enumerate(_meanings(pa.array(classes, TEXT)))}
    pairs = zip(values.to_pylist(), _meanings(values), strict=True)
    places = [exact.get(value, meant.get(meaning, np.nan)) for value, meaning in pairs]
    return np.array([*places, np.nan], dtype=np.float64)[codes]


def _meanings(values: Cells) -> list[object]:
    words = [value.casefold().rstrip(".") for value in values.to_pylist()]
    return [
        1 if word in _YES else 0 if word in _NO else word if np.isnan(number) else number
        for word, number in zip(words, to_numbers(values)[0].tolist(), strict=True)
    ]
