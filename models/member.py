"""A member: a model family, its settings, its blocks, and perhaps a parent."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from oofstack.competition.errors import UserError
from oofstack.models.options import TrainingOptions


class Member(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    model: str
    blocks: tuple[str, ...] = ("default",)
    """Blocks by name. "default" stands for the plain built-in ones and the user's own."""
    without: tuple[str, ...] = ()
    """Columns to leave out."""
    parent: str | None = None
    parent_gives: Literal["margin", "features"] = "margin"
    """Whether it starts from its parent's predictions, or learns from its parent's leaves or hidden layer."""
    seed: int = 0
    picks: dict[str, dict[str, Any]] = {}
    """Tuned settings by fold, each picked on the other folds' scores."""
    picked_on: str | None = None
    """The key of the fold plan that `picks` hold for."""
    settings: dict[str, Any] = {}
    options: TrainingOptions = TrainingOptions()

    def entry(self) -> dict[str, Any]:
        """The flat form that `make_member` reads, with no defaults."""
        own = self.model_dump(exclude={"name", "settings", "options"}, exclude_defaults=True)
        return own | self.options.model_dump(exclude_defaults=True) | self.settings

    def changed(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        """Its entry with these changes, which also override any tuned picks."""
        picks = {
            fold: {key: value for key, value in picked.items() if key not in changes}
            for fold, picked in self.picks.items()
        }
        return {**self.entry(), "picks": picks, **changes}

    def with_settings(self, changes: Mapping[str, Any]) -> "Member":
        """A copy with other settings or training options, and no picks."""
        return make_member(self.name, {**self.entry(), "picks": {}, "picked_on": None, **changes})


def make_member(name: str, entry: Mapping[str, Any]) -> Member:
    """From an entry of competition.toml. A key that is neither a field nor a training option is the model's setting."""
    check_name(name)
    if "model" not in entry:
        raise UserError(f'The member {name!r} names no model. Add one, as in model = "lightgbm".')
    fields = {key: value for key, value in entry.items() if key in Member.model_fields}
    options = {key: value for key, value in entry.items() if key in TrainingOptions.model_fields}
    settings = {key: value for key, value in entry.items() if key not in fields and key not in options}
    for key in ("blocks", "without"):
        if isinstance(fields.get(key), str):
            fields[key] = [fields[key]]
    try:
        return Member.model_validate(
            fields | {"name": name, "options": options, "settings": fields.get("settings", {}) | settings}
        )
    except ValidationError as error:
        first = error.errors()[0]
        key = next(str(part) for part in first["loc"] if part != "options")
        raise UserError(f"The member {name!r} has {key} = {first['input']!r}. {first['msg']}.") from None


def check_name(name: str) -> None:
    """Names become file names."""
    if not re.fullmatch(r"\w[\w.+-]{0,79}", name):
        raise UserError(f"{name!r} cannot be a name. Use up to 80 letters, digits and the marks _ . + -")
