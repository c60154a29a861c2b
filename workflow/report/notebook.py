"""The plots that go with a result's tables in a notebook."""

from collections.abc import Mapping
from typing import Any


def figures(command: str, result: Mapping[str, Any]) -> str:
    return ""
