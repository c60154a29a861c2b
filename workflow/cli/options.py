"""The options that every command takes, and how their text becomes values."""

import ast
import re
from collections.abc import Iterable
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any

import typer

from oofstack.competition.errors import UserError
from oofstack.request import locate_files

SETTINGS: dict[str, tuple[Any, str]] = {
    "metric": (str, "What the competition scores: auc, logloss, accuracy, f1, rmse, rmsle, mae, qwk, map@3, ..."),
    "target": (list[str], "The column to predict. Repeat it for several."),
    "budget": (float, "Seconds for the whole process. 0 removes the limit."),
    "seed": (int, "The seed of folds and models."),
    "folds": (int, "The number of folds."),
    "repeats": (int, "How many times the folds are drawn."),
    "group": (str, "A column whose values each stay within one fold."),
    "time": (str, "A column along which folds run forward."),
    "drop": (list[str], "A column to leave out. Repeat it for several."),
    "models": (list[str], "Model families, such as linear,xgboost,lightgbm,mlp."),
    "device": (str, "cpu or cuda: where the MLP and the boosters train."),
    "secondary": (list[str], "Metrics to show beside the main one."),
    "id": (str, "The column that names each row."),
    "task": (str, "binary, multiclass, regression, ordinal or ranking."),
    "positive": (str, "The class whose probability is predicted."),
    "classes": (list[str], "An ordinal target's levels, from lowest to highest."),
    "weight": (str, "A column of sample weights."),
    "query": (str, "The column within whose values rows are ranked."),
    "scheme": (str, "plain, stratified, binned, group, stratified_group, time or own."),
    "gap": (str, "Time left out before each validated span."),
    "holdout": (float, "Validate once, on this share of the rows."),
    "fold_column": (str, "A column that gives each row's fold."),
    "fold_file": (str, "A file of ids and folds."),
    "kaggle": (str, "The competition's name on Kaggle, for `upload`."),
    "train": (str, "The file of labelled rows."),
    "test": (str, "The file of rows to predict."),
    "sample": (str, "The sample submission."),
    "join": (str, "A file of features, joined to train and test by id."),
    "period": (str, "The date column for which the sample has a column per month."),
    "original": (str, "The data from which a synthetic competition was made."),
    "original_use": (str, "Use it as rows, statistics or both."),
    "original_weight": (float, "The weight of its rows in training."),
    "separator": (str, "The character between cells."),
    "decimal": (str, "The decimal mark."),
    "encoding": (str, "The encoding of text files, if not UTF-8."),
    "header_row": (int, "The line that names the columns, from 1."),
    "day_first": (bool, "Whether 01/02/2024 is in February."),
}
"""competition.toml's keys. They are listed here, since loading their model would slow every start."""


def shared_parameters(*, show_settings: bool) -> list[Parameter]:
    common: dict[str, tuple[Any, Any, Any]] = {
        "workspace": (Path | None, typer.Option(help="The workspace's folder."), None),
        "data_option": (Path | None, typer.Option("--data", help="The competition's folder or zip."), None),
        "as_json": (bool, typer.Option("--json", help="Print the result as one JSON value."), False),
        "jobs": (int | None, typer.Option(min=1, help="How many steps run at once. All cores by default."), None),
        "cluster": (str | None, typer.Option(metavar="tcp://HOST:PORT", help="Run steps on this Dask cluster."), None),
        "force": (list[str] | None, typer.Option(metavar="NAME", help="Recompute this block or member."), None),
    }
    for name, (kind, text) in SETTINGS.items():
        common[name] = (kind | None, typer.Option(help=text, hidden=not show_settings), None)
    return [
        Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option])
        for name, (kind, option, default) in common.items()
    ]


def overrides(values: dict[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in values.items() if value is not None and value != []}
    for name in given.keys() & {"models", "secondary", "classes", "drop", "target"}:
        given[name] = names(given[name])
    return locate_files(given)


def is_data(argument: str) -> bool:
    """Whether the user gave the data, as most stages take it, where this command expects a name."""
    path = Path(argument)
    return path.exists() and (path.name != argument or path.suffix == ".zip" or any(path.glob("train.*")))


def names(values: Iterable[str] | None) -> list[str]:
    """Split at commas, but not within brackets, as in `pca(components=3)`, nor before a space, as in `size, cm`."""
    return [name for value in values or () for name in re.split(r",(?! )(?![^()]*\))", value) if name]


def assignments(values: Iterable[str] | None) -> dict[str, Any]:
    """`NAME=VALUE` pairs. A value is text, unless it reads as a number, true, false, a list or a table."""
    pairs = {}
    for value in values or ():
        name, equals, text = value.partition("=")
        if not equals or not name:
            raise UserError(f"{value!r} should have the form NAME=VALUE.")
        pairs[name.strip()] = literal(text)
    return pairs


def literal(text: str) -> Any:
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except (SyntaxError, ValueError):
        return text
