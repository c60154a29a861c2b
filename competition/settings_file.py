"""competition.toml: every choice with a comment, and the user's edits kept.

A value that we filled in ends its comment with a mark that holds a digest of the value. While the two agree, the
value is ours, and is worked out afresh on each run. Once they differ, it is the user's.
"""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import Item

from oofstack.competition.atomic import write_atomically
from oofstack.competition.errors import UserError
from oofstack.competition.hashing import digest
from oofstack.competition.settings import TABLES, Settings

if TYPE_CHECKING:
    from oofstack.competition.contest import Contest

_MARK = re.compile(r"\[auto ([0-9a-f]{6})\]")
_HEADING = """\
# The choices for this competition. A value marked [auto ...] is worked out afresh on each run.
# To settle one, change its value or delete its mark.

"""
_EXAMPLES = """
# [columns]
# postcode = "category"

# [tables]
# stores = "stores.csv"

# [blocks.pca]
# components = 3

# [members.deep]
# model = "lightgbm"
# num_leaves = 255

# [ensemble]
# method = "blend"
"""


def read_settings(path: Path) -> dict[str, Any]:
    """What the user chose. Nothing if there is no such file."""
    document = _parse(path, _text(path))
    return {key: value for key, value in document.unwrap().items() if not _is_ours(document, key)}


def write_settings(path: Path, contest: "Contest", overrides: Mapping[str, Any]) -> None:
    """Bring the file up to date. `overrides` become the user's choices, as if they had typed them there."""
    before = _text(path)
    document = _parse(path, before)
    values = contest.settings.model_dump(mode="json", exclude=set(TABLES))
    added, unset = tomlkit.document(), []
    for key, field in Settings.model_fields.items():
        chosen = overrides.get(key) is not None or key == "data"
        if key in TABLES:
            table = getattr(contest.settings, key)
            if chosen and table != document.unwrap().get(key, {}):
                document[key] = _as_toml(key, table)
            continue
        if key in document and not chosen and not _is_ours(document, key):
            continue
        value = values[key] if chosen or key in contest.inferred else field.default
        if value is None:
            document.pop(key, None)
            unset.append(f"# {key}: {field.description}\n")
            continue
        reason = f". Inferred: {contest.inferred[key]}" if key in contest.inferred else ""
        comment = f"# {field.description}" + ("" if chosen else f"{reason} [auto {_stamp(value)}]")
        _set(document if key in document else added, key, value, " ".join(comment.split()))
    if not before:
        others = ["\n# Other keys, to be written as `key = value`:\n", *unset]
        _save(path, before, "".join([_HEADING, tomlkit.dumps(added), *others, tomlkit.dumps(document), _EXAMPLES]))
        return
    # New keys go to the top, under any heading, where no table that the user opens further down can capture them.
    text = tomlkit.dumps(document)
    heading = re.match(r"(#.*\n)+\n", text)
    top = heading.end() if heading else 0
    _save(path, before, text[:top] + tomlkit.dumps(added) + text[top:])


def set_entry(path: Path, table: str, name: str, value: dict[str, Any]) -> None:
    """Add or replace `[table.name]`."""
    before = _text(path)
    document = _parse(path, before)
    if document.unwrap().get(table, {}).get(name) != value:
        document.setdefault(table, tomlkit.table(is_super_table=True))[name] = _as_toml(f"{table}.{name}", value)
        _save(path, before, tomlkit.dumps(document))


def fits_toml(table: Mapping[str, Any]) -> bool:
    """TOML has no way to write None, for one."""
    try:
        return bool(tomlkit.item(dict(table)) is not None)
    except TOMLKitError:
        return False


def _as_toml(name: str, table: dict[str, Any]) -> Item:
    try:
        return cast(Item, tomlkit.item(table))
    except TOMLKitError as error:
        raise UserError(f"`{name}` cannot be recorded: {error}. Use numbers, text, lists and dicts.") from None


def _set(document: tomlkit.TOMLDocument, key: str, value: Any, comment: str) -> None:
    """Our comment gives way to the new one. Whatever the user wrote after it, or in its place, stays."""
    earlier = _comment(document, key)
    mark = _MARK.search(earlier)
    if key not in document or document.item(key).unwrap() != value:
        document[key] = value
    trivia = cast(Item, document.item(key)).trivia
    trivia.comment = comment + earlier[mark.end() :] if mark else earlier or comment
    trivia.comment_ws = trivia.comment_ws or "  "


def _comment(document: tomlkit.TOMLDocument, key: str) -> str:
    known = key in document and key in Settings.model_fields and key not in TABLES
    return cast(Item, document.item(key)).trivia.comment if known else ""


def _is_ours(document: tomlkit.TOMLDocument, key: str) -> bool:
    mark = _MARK.search(_comment(document, key))
    return mark is not None and mark[1] == _stamp(document.item(key).unwrap())


def _stamp(value: object) -> str:
    return digest(json.dumps(value, default=str))[:6]


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig") if path.exists() else ""
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _parse(path: Path, text: str) -> tomlkit.TOMLDocument:
    try:
        return tomlkit.parse(text)
    except TOMLKitError as error:
        raise UserError(f"{path} is not valid TOML: {error}. Mend that line.") from None


def _save(path: Path, before: str, after: str) -> None:
    if after != before:
        write_atomically(path, after)
