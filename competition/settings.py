"""Every choice that a user can make. A key's description is its comment in competition.toml."""

import codecs
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from oofstack.competition.errors import UserError, unknown
from oofstack.competition.truth import Task

Kind: TypeAlias = Literal["number", "category", "text", "date"]
SchemeName: TypeAlias = Literal["plain", "stratified", "binned", "group", "stratified_group", "time", "own"]


def _spelt(value: object) -> object:
    return str(value) if isinstance(value, Path | int | float) else value


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | int) else value


def _encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError("it should name an encoding, such as utf-8 or cp1252") from None


def _separator(text: str) -> str:
    text = "\t" if text in ("tab", "\\t") else text
    if len(text.encode()) != 1 or text in '"\r\n':
        raise ValueError("it should be one character, or 'tab'")
    return text


def _slug(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w-]*", text):
        raise ValueError("it should be the last part of the competition's address, such as titanic")
    return text


Name: TypeAlias = Annotated[str, BeforeValidator(_spelt)]
Names: TypeAlias = Annotated[list[Name], BeforeValidator(_listed)]


def _key(default: Any, description: str, **bounds: Any) -> Any:
    return Field(default, description=description, **bounds)


class Settings(BaseModel):
    """None means "infer". Build it with `make_settings`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    data: Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())] | None = _key(
        None, "The competition's folder or zip, or a lone table"
    )
    train: Name | None = _key(None, "The file of labelled rows")
    test: Name | None = _key(None, "The file of rows to predict")
    sample: Name | None = _key(None, "The sample submission")
    join: Name | None = _key(None, "A file of features with one row per id, joined to train and test")
    period: Name | None = _key(None, "The date column for which the sample has a column per month or day")

    id: Name | None = _key(None, 'The column that names each row, or "" for none')
    target: Names | None = _key(None, "The columns to predict")
    task: Task | None = _key(None, "binary, multiclass, regression, ordinal or ranking")
    positive: Name | None = _key(None, "The class whose probability is predicted")
    classes: Names | None = _key(None, "An ordinal target's levels, from lowest to highest")
    metric: Name | None = _key(None, "What the competition scores")
    secondary: Names = _key([], "Metrics to show beside the main one")
    weight: Name | None = _key(None, "A column of sample weights, for training and metrics")
    query: Name | None = _key(None, "The column within whose values rows are ranked")
    drop: Names = _key([], "Columns to leave out")

    separator: Annotated[str, AfterValidator(_separator)] | None = _key(None, "The character between cells")
    decimal: Literal[".", ","] | None = _key(None, "The decimal mark, where a file leaves it open")
    encoding: Annotated[str, AfterValidator(_encoding)] = _key("utf-8", "The encoding of text files")
    header_row: int | None = _key(None, "The line of the training file that names the columns, from 1", ge=1)
    day_first: bool | None = _key(None, "Whether 01/02/2024 is in February, where a column leaves it open")

    scheme: SchemeName | None = _key(None, "plain, stratified, binned, group, stratified_group, time or own")
    folds: int = _key(5, "The number of folds", ge=2)
    repeats: int = _key(1, "How many times the folds are drawn", ge=1)
    seed: int = _key(0, "The seed of folds and models", ge=0, lt=2**32)
    group: Name | None = _key(None, "A column whose values each stay within one fold")
    time: Name | None = _key(None, "A column of dates or numbers along which folds run forward")
    gap: float | str | None = _key(None, 'Time left out before each validated span: days, "12h", or plain units')
    holdout: float | None = _key(None, "Validate once, on this share of the rows", gt=0, lt=1)
    fold_column: Name | None = _key(None, "A column that gives each row's fold")
    fold_file: Name | None = _key(None, "A file of ids and folds, with a column per repeat")

    original: Name | None = _key(None, "The data from which a synthetic competition was made")
    original_use: Literal["rows", "statistics", "both"] = _key("both", "Use it as rows, statistics or both")
    original_weight: float = _key(1.0, "The weight of its rows in training", gt=0)

    models: Names = _key(["linear", "xgboost", "lightgbm", "mlp", "kernel"], "The model families to train")
    budget: Annotated[float, Field(ge=0), AfterValidator(lambda seconds: seconds or None)] | None = _key(
        None, "Seconds for the whole run, or 0 for no limit"
    )
    device: Literal["cpu", "cuda"] = _key("cpu", "Where the MLP and the boosters train: cpu or cuda")
    kaggle: Annotated[str, AfterValidator(_slug)] | None = _key(None, "The competition's name in Kaggle's addresses")

    columns: dict[str, Kind] = _key({}, "Column types: number, category, text or date")
    tables: dict[str, Name] = _key({}, "Side tables that blocks may read")
    blocks: dict[str, dict[str, Any]] = _key({}, "Feature blocks and their parameters")
    members: dict[str, dict[str, Any]] = _key({}, "Members beyond the default ones")
    ensemble: dict[str, Any] = _key({}, "How members are combined")


TABLES = ("columns", "tables", "blocks", "members", "ensemble")


def overridden(recorded: Mapping[str, Any], chosen: Mapping[str, Any]) -> dict[str, Any]:
    """Naming some members, blocks, columns or tables leaves the others as they are recorded."""
    merged = {
        key: {**recorded[key], **chosen[key]}
        for key in ("columns", "tables", "blocks", "members")
        if isinstance(recorded.get(key), Mapping) and isinstance(chosen.get(key), Mapping)
    }
    return {**recorded, **chosen, **merged}


def make_settings(values: Mapping[str, Any]) -> Settings:
    for key in values:
        if key not in Settings.model_fields:
            raise unknown("setting", key, Settings.model_fields)
    try:
        return Settings(**{key: value for key, value in values.items() if value is not None})
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"][: 2 if fault["loc"][0] in TABLES else 1]))
        rule = fault["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        raise UserError(f"The setting `{key}` cannot be {fault['input']!r}: {rule}.") from None
