"""Files that are either whole or as they were."""

import json
import threading
from pathlib import Path
from typing import Any

from oofstack.competition.hashing import digest

PARTIAL = ".partial"


def write_atomically(path: Path, content: bytes | str) -> None:
    """Write under a temporary name, then rename, so that a kill or a full disk leaves the earlier file intact."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{threading.get_native_id()}{PARTIAL}")
    try:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_record(path: Path, record: object) -> None:
    """JSON with a digest beside it, so that damage shows. A file that already says the same is left alone."""
    text = json.dumps({"digest": digest(json.dumps(record)), "record": record}).encode()
    if not path.exists() or path.read_bytes() != text:
        write_atomically(path, text)


def read_record(path: Path) -> Any:
    """None if it is missing or damaged."""
    try:
        content = json.loads(path.read_bytes())
        return content["record"] if content["digest"] == digest(json.dumps(content["record"])) else None
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None
