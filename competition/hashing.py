"""Digests, and the seeds that derive from names."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from xxhash import xxh3_128


def digest(*pieces: bytes | memoryview | str) -> str:
    """32 hexadecimal digits that follow the pieces and where each one ends.

    Every command checks its files and stored values by this, so it is built for speed. It tells apart what differs by
    accident, and is no defence against forgery.
    """
    return _hashed(xxh3_128(), pieces)


def file_digest(path: Path) -> str:
    """`digest` of a file's content, which is never in memory as a whole."""
    state: Any = xxh3_128(path.stat().st_size.to_bytes(8))
    with path.open("rb") as file:
        return str(hashlib.file_digest(file, lambda: state).hexdigest())


def derive_seed(*names: object) -> int:
    """A seed that depends on these names alone, not on the order in which work happens to run."""
    return int(_hashed(hashlib.sha256(), map(str, names))[:7], 16)


def _hashed(state: Any, pieces: Iterable[bytes | memoryview | str]) -> str:
    for piece in pieces:
        data = piece.encode(errors="surrogatepass") if isinstance(piece, str) else piece
        state.update(len(data).to_bytes(8))
        state.update(data)
    return str(state.hexdigest())
