"""The command line."""

import contextlib
import inspect
import json
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import typer

from oofstack.cli.commands import COMMANDS
from oofstack.cli.options import SETTINGS, names, overrides, shared_parameters
from oofstack.competition.errors import UserError
from oofstack.display import Result
from oofstack.progress import printable
from oofstack.request import Request, locate_data


def main() -> None:
    try:
        invoke(sys.argv[1:], started=time.monotonic() - time.process_time())
    finally:
        if executor := sys.modules.get("oofstack.competition.executor"):
            executor.dismiss_workers()


def invoke(arguments: Sequence[str], started: float | None = None) -> None:
    """Run one command line. It ends in `SystemExit`."""
    app = typer.Typer(
        help="Cached features, out-of-fold models and honest ensembles for tabular competitions.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for name, command in COMMANDS.items():
        if name in arguments[:1]:
            app.command(name)(_with_shared_options(name, command, started or time.monotonic()))
        else:  # only its line of help is needed, and building options takes time
            app.command(name, help=command.__doc__)(lambda: None)
    app(list(arguments), prog_name="oofstack")


def _with_shared_options(name: str, command: Callable[..., Any], started: float) -> Callable[..., None]:
    own = dict(list(inspect.signature(command).parameters.items())[1:])
    shared = [
        parameter for parameter in shared_parameters(show_settings=name in ("run", "init")) if parameter.name not in own
    ]

    def call(**values: Any) -> None:
        data: Path | None = values["data_option"] or values.get("data")
        try:
            path, source = locate_data(data)
            request = Request(
                data=path,
                folder=values["workspace"],
                overrides=source | overrides({key: values[key] for key in SETTINGS if key not in own}),
                jobs=values["jobs"],
                cluster=values["cluster"],
                force=tuple(names(values["force"])),
                started=started,
            )
            with contextlib.redirect_stdout(sys.stderr):  # what blocks.py prints is no part of the result
                result = Result(name, command(request, **{key: values[key] for key in own}))
        except (UserError, OSError) as error:
            print(f"Error: {printable(error)}", file=sys.stderr)
            raise typer.Exit(2) from None
        except KeyboardInterrupt:
            print("Stopped. All finished work is kept, and the same command goes on from there.", file=sys.stderr)
            raise typer.Exit(130) from None
        print(json.dumps(result, indent=2) if values["as_json"] else result)

    call.__doc__ = command.__doc__
    call.__signature__ = inspect.Signature([*own.values(), *shared])  # type: ignore[attr-defined]
    return call
