"""Limits on what is read, well above what real competitions bring."""

import psutil

from oofstack.competition.errors import UserError

COLUMNS = 50_000
CLASSES = 2_000
CELL_BYTES = 2**20
UNPACKED_BYTES = 64 * 2**30
WORKING_COPIES = 3
"""Reading takes up to about this many times a file's size: its bytes, its cells and then its typed columns."""


def check_size(name: str, size: int) -> None:
    """Refuse a file that unpacks to at least `size` bytes, if that is past the limit or cannot fit in memory."""
    if size > UNPACKED_BYTES:
        raise UserError(f"{name} unpacks to more than the limit of {UNPACKED_BYTES:,} bytes. Use a part of it.")
    memory = psutil.virtual_memory().total
    if size * WORKING_COPIES > memory:
        raise UserError(
            f"{name} needs at least {size * WORKING_COPIES / 2**30:.1f} GiB of memory, and this machine has "
            f"{memory / 2**30:.1f} GiB. Use fewer rows or columns, or a larger machine."
        )


def check_columns(name: str, count: int) -> None:
    if count > COLUMNS:
        raise UserError(f"{name} has {count:,} columns, and the limit is {COLUMNS:,}. Check `separator`, or use fewer.")


def check_cell(name: str, column: str, size: int) -> None:
    if size > CELL_BYTES:
        raise UserError(
            f"Column {column!r} of {name} has a cell of {size:,} bytes, and the limit is {CELL_BYTES:,}. "
            "Look for a quote that is never closed."
        )


def check_classes(target: str, count: int) -> None:
    if count > CLASSES:
        raise UserError(f"The target {target!r} has {count:,} classes, and the limit is {CLASSES:,}. Check --target.")
