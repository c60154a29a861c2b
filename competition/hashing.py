"""Digests, and the seeds that derive from names."""

import hashlib


def digest(*pieces: bytes | memoryview | str) -> str:
    """32 hexadecimal digits that follow the pieces and where each one ends."""
    state = hashlib.sha256()
    for piece in pieces:
        data = piece.encode(errors="surrogatepass") if isinstance(piece, str) else piece
        state.update(len(data).to_bytes(8))
        state.update(data)
    return state.hexdigest()[:32]


def derive_seed(*names: object) -> int:
    """A seed that depends on these names alone, not on the order in which work happens to run."""
    return int(digest(*map(str, names))[:7], 16)
