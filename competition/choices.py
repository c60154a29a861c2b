"""Settings as they are filled in, with the reason for each inferred value."""

from dataclasses import dataclass, field
from typing import Any

from oofstack.competition.settings import Settings


@dataclass
class Choices:
    settings: Settings
    settled: dict[str, Any] = field(default_factory=dict)
    """The values that were filled in, or respelt as the data spells them."""
    inferred: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def settle(self, key: str, value: Any) -> None:
        self.settled[key] = value
        self.settings = self.settings.model_copy(update={key: value})

    def infer(self, key: str, value: Any, reason: str) -> None:
        """Fill in a value, unless the user chose one."""
        if getattr(self.settings, key) is None:
            self.settle(key, value)
            self.inferred[key] = reason
