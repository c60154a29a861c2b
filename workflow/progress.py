"""Messages and a progress bar, on standard error."""

import re
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import rich.progress


def printable(text: object) -> str:
    """Control characters in users' text are shown, not obeyed."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], str(text))


class Progress:
    def __init__(self, quiet: bool = False) -> None:
        self.quiet = quiet
        self._bar: rich.progress.Progress | None = None

    def tell(self, message: str) -> None:
        if not self.quiet:
            print(printable(message), file=sys.stderr, flush=True)  # a live bar moves itself below this

    def show(self, doing: str, ended: int, total: int) -> None:
        if self.quiet or not (self._bar or sys.stderr.isatty() or "ipykernel" in sys.modules):
            return
        if self._bar is None:
            from rich import progress
            from rich.console import Console

            label = progress.TextColumn("{task.description}", markup=False)
            columns = (progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn(), label)
            self._bar = progress.Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4)
            self._bar.add_task("")
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], description=printable(doing), completed=ended, total=total)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar = None
