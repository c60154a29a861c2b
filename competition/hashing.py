"""Digests, and the seeds that derive from names."""

import hashlib
from pathlib import Path


def digest(*pieces: bytes | memoryview | str) -> str:
    """32 hexadecimal digits that follow the pieces and where each one ends."""
    state = hashlib.sha256()
    for piece in pieces:
        data = piece.encode(errors="surrogatepass") if isinstance(piece, str) else piece
        state.update(len(data).to_bytes(8))
        state.update(data)
    return state.hexdigest()[:32]


def file_digest(path: Path) -> str:
    """`digest` of a file's content, which is never in memory as a whole."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.sha256(path.stat().st_size.to_bytes(8))).hexdigest()[:32]


def derive_seed(*names: object) -> int:
    """A seed that depends on these names alone, not on the order in which work happens to run."""
    return int(digest(*map(str, names))[:7], 16)
