"""Each command's own arguments. The work is the stages'."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, TypeAlias, TypeVar

from typer import Argument, Option

from oofstack.cli.options import assignments, is_data, names
from oofstack.competition.errors import UserError
from oofstack.launch import launch
from oofstack.request import Request

Command = TypeVar("Command", bound=Callable[..., Any])
COMMANDS: dict[str, Callable[..., Any]] = {}

Data: TypeAlias = Annotated[Path | None, Argument(help="The competition's folder or zip. A workspace remembers it.")]
Name: TypeAlias = Annotated[str | None, Option(help="The name to keep it under.")]
Blocks: TypeAlias = Annotated[
    list[str] | None, Option(help="Blocks, split by commas. 'default' stands for the usual ones.")
]
Members: TypeAlias = Annotated[list[str] | None, Option(help="Members or snapshots, split by commas. All by default.")]
Changes: TypeAlias = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="A setting. Repeat it for several.")
]


def command(function: Command) -> Command:
    COMMANDS[function.__name__.rstrip("_")] = function
    return function


@command
def run(request: Request, data: Data = None) -> Any:
    """Everything: features, models, the ensemble, the submission and the report."""
    return launch("run.run", request)


@command
def init(request: Request, data: Data = None) -> Any:
    """Write competition.toml, blocks.py and a Makefile, and train nothing."""
    return launch("init.init", request)


@command
def features(
    request: Request,
    data: Data = None,
    blocks: Blocks = None,
    pin: Annotated[list[str] | None, Option(help="Keep a found feature, by its name, in the block 'pinned'.")] = None,
) -> Any:
    """Compute the feature blocks, and show what the search found."""
    return launch("features.features", request, names(blocks) or None, pin or ())


@command
def train(
    request: Request,
    model: Annotated[str | None, Argument(help="A family or a member. With none, all members are trained.")] = None,
    name: Name = None,
    blocks: Blocks = None,
    changes: Changes = None,
    source: Annotated[
        str | None, Option("--from", help="Run this snapshot's recipe on today's blocks and folds.")
    ] = None,
) -> Any:
    """Make out-of-fold predictions for all members, or add one."""
    if model and is_data(model):
        request, model = replace(request, data=Path(model).resolve()), None
    options = {"name": name, "blocks": names(blocks) or None, "settings": assignments(changes), "source": source}
    return launch("train.train", request, model, **options)


@command
def diagnose(
    request: Request,
    data: Data = None,
    order: Annotated[str, Option(help="Order rows by target, prediction, time or a column.")] = "target",
) -> Any:
    """Show how members' errors correlate, and who is worth blending."""
    return launch("ensembles.diagnose", request, order)


@command
def blend(
    request: Request,
    data: Data = None,
    name: Name = "blend",
    members: Members = None,
    method: Annotated[str | None, Option(help="mean, rank, geometric, vote, weights, greedy or constrained.")] = None,
    weights: Annotated[list[str] | None, Option(help="Shares set by hand: lightgbm=0.7,mlp=0.3.")] = None,
    changes: Changes = None,
) -> Any:
    """Blend members, and keep the blend by name."""
    options = {"method": method or "blend", "weights": assignments(names(weights)) or None, **assignments(changes)}
    return launch("ensembles.combine", request, name, names(members) or None, options)


@command
def stack(
    request: Request,
    data: Data = None,
    name: Name = "stack",
    members: Members = None,
    method: Annotated[str | None, Option(help="The stacker: ridge or logistic by default, or a model family.")] = None,
    passthrough: Annotated[list[str] | None, Option(help="Original columns that the stacker gets too.")] = None,
    levels: Annotated[int | None, Option(help="1, or 2 for a second level.")] = None,
    changes: Changes = None,
) -> Any:
    """Stack members, and keep the stack by name."""
    options = {
        "passthrough": names(passthrough) or None,
        "levels": levels,
        "stacker_settings": assignments(changes) or None,
    }
    return launch("ensembles.stack", request, name, names(members) or None, method, options)


@command
def submission(
    request: Request,
    data: Data = None,
    source: Annotated[str | None, Option("--from", help="A kept ensemble, a member or a snapshot.")] = None,
) -> Any:
    """Write submission.csv."""
    return launch("run.submission", request, source)


@command
def report(request: Request, data: Data = None) -> Any:
    """Write the full report, with the analyses that need more training."""
    return launch("report.report", request)


@command
def ablate(
    request: Request,
    named: Annotated[list[str] | None, Argument(metavar="[BLOCK]...", help="Blocks to judge. All by default.")] = None,
    blocks: Annotated[list[str] | None, Option(help="The same, split by commas.")] = None,
    columns: Annotated[list[str] | None, Option(help="Columns to leave out, each in turn.")] = None,
    candidates: Annotated[bool, Option("--candidates", help="Rank the blocks that are not enabled yet.")] = False,
    changes: Changes = None,
    members: Annotated[list[str] | None, Option(help="Members to leave out of the blend, each in turn.")] = None,
    compare: Annotated[
        list[str] | None, Option(metavar="A,B", help="Two members, snapshots or ensembles: A's gain over B.")
    ] = None,
    model: Annotated[str | None, Option(help="A member or family to use in place of the fast probe.")] = None,
    quick: Annotated[bool, Option("--quick", help="Screen on a sample of rows.")] = False,
    repeats: Annotated[int | None, Option(min=1, help="Draw the folds this many times, to sharpen a verdict.")] = None,
    history: Annotated[bool, Option("--history", help="List earlier ablations, and run none.")] = False,
) -> Any:
    """Did it help? A gain, an interval and a verdict."""
    if named and len(named) == 1 and is_data(named[0]):
        request, named = replace(request, data=Path(named[0]).resolve()), None
    subjects = {
        "columns": names(columns),
        "members": names(members),
        "compare": names(compare),
        "candidates": candidates,
    }
    options = {"settings": assignments(changes), "model": model, "quick": quick, "repeats": repeats, "history": history}
    return launch("ablate.ablate", request, names([*(named or ()), *(blocks or ())]) or None, **subjects, **options)


@command
def explain(request: Request, row: Annotated[str, Argument(metavar="ID", help="A training or test row's id.")]) -> Any:
    """One row's prediction, by member and by feature."""
    return launch("explain.explain", request, row)


@command
def tune(
    request: Request,
    model: Annotated[str, Argument(help="A family or a member.")],
    trials: Annotated[int, Option(min=1, help="How many settings to try.")] = 30,
    name: Name = None,
    blocks: Blocks = None,
    space: Annotated[
        list[str] | None, Option(help="NAME=LOW:HIGH, NAME=LOW:HIGH:log, NAME=[A,B] or blocks.FUNCTION.")
    ] = None,
    grid: Annotated[list[str] | None, Option(help="NAME=A,B,C. Every combination is tried.")] = None,
    keep: Annotated[int, Option(min=1, help="How many members to add: the best, then the most different.")] = 2,
    budget: Annotated[float | None, Option(help="Start no trial after this many seconds.")] = None,
    changes: Changes = None,
) -> Any:
    """Tune a model, and add its best and most different trials as members."""
    own = space[0] if space and "=" not in space[0] else assignments(space)
    options = {
        "trials": trials,
        "name": name,
        "blocks": names(blocks) or None,
        "keep": keep,
        "settings": assignments(changes),
    }
    return launch(
        "tune.tune", request, model, space=own or None, grid=assignments(grid) or None, budget=budget, **options
    )


@command
def select(
    request: Request,
    data: Data = None,
    method: Annotated[
        str, Option(help="correlation, mutual_information, duplicates, l1, gain, shuffled, forward or backward.")
    ] = "shuffled",
    keep: Annotated[int | None, Option(min=1, help="The most columns to keep.")] = None,
    blocks: Blocks = None,
    name: Annotated[str | None, Option(help="Keep the selection as a block of this name, for members to take.")] = None,
) -> Any:
    """Select columns or blocks within each fold, and score the selection."""
    return launch("select.select", request, method, keep=keep, blocks=names(blocks) or None, name=name)


@command
def leaderboard(
    request: Request,
    data: Data = None,
    public: Annotated[
        list[str] | None, Option(metavar="NUMBER=SCORE", help="Note a submission's public score.")
    ] = None,
) -> Any:
    """List every snapshot, kept ensemble and submission."""
    scores = assignments(names(public))
    if not all(number.isdecimal() and isinstance(score, int | float) for number, score in scores.items()):
        raise UserError("--public takes a submission's number and its score, as in --public 3=0.812.")
    return launch("leaderboard.leaderboard", request, {int(number): float(score) for number, score in scores.items()})


@command
def upload(
    request: Request,
    number: Annotated[int | None, Argument(help="A submission's number. By default, submission.csv.")] = None,
    message: Annotated[str | None, Option("--message", "-m", help="Its description on Kaggle.")] = None,
    wait: Annotated[float, Option(min=0, help="Seconds to wait for its score.")] = 300,
) -> Any:
    """Send a submission to Kaggle, and note its public score."""
    return launch("upload.upload", request, number, message, wait)


@command
def status(request: Request, data: Data = None) -> Any:
    """Say what is fresh, and what would be recomputed and why."""
    return launch("upkeep.status", request)


@command
def clean(
    request: Request,
    everything: Annotated[
        bool, Option("--all", help="Also drop what today's plan would have to compute again.")
    ] = False,
) -> Any:
    """Free space. Snapshots, imports and submissions stay."""
    return launch("upkeep.clean", request, everything=everything)


@command
def export(
    request: Request,
    data: Data = None,
    out: Annotated[Path | None, Option(help="The folder to write to. The workspace's 'export' by default.")] = None,
    members: Members = None,
    features: Annotated[bool, Option("--features", help="Write each fold's features as Parquet instead.")] = False,
    blocks: Blocks = None,
    fold: Annotated[int | None, Option(help="Only this fold's features.")] = None,
) -> Any:
    """Write out-of-fold and test predictions with the folds, or features."""
    if features:
        return launch("exporting.export_features", request, out, names(blocks) or None, fold)
    return launch("exporting.export_predictions", request, out, names(members) or None)


@command
def import_(
    request: Request,
    name: Annotated[str, Argument(help="The name of the new member.")],
    oof: Annotated[Path | None, Option(help="Out-of-fold predictions: CSV, Parquet or .npy.")] = None,
    test: Annotated[Path | None, Option(help="Predictions for the test rows.")] = None,
    folds: Annotated[Path | None, Option(help="Ids and their folds, if --oof has no fold column.")] = None,
    same_folds: Annotated[bool, Option("--same-folds", help="It was made on this workspace's folds.")] = False,
    trust: Annotated[bool, Option("--trust", help="Blend it even if it looks too good to be true.")] = False,
) -> Any:
    """Take in someone else's predictions as a member."""
    return launch(
        "importing.import_predictions", request, name, oof, test, folds=folds, same_folds=same_folds, trust=trust
    )


@command
def predict(
    request: Request,
    file: Annotated[Path, Argument(help="New rows: CSV or Parquet.")],
    out: Annotated[Path, Option(help="The file to write.")],
    without: Annotated[list[str] | None, Option(help="Members to leave out of the ensemble.")] = None,
) -> Any:
    """Apply the saved pipeline to new rows."""
    return launch("predict.predict_file", request, file, out, names(without))
