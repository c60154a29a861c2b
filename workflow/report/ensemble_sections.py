"""The page's sections on the members and their ensemble."""

import numpy as np

from oofstack.report.charts import COLOURS, Bar, Chart, Series, bars, heat_map, plot
from oofstack.report.tables import Data, Parts, rough, tables

MOST_BARS, MOST_ABLATIONS, MOST_CURVES = 20, 5, 6


def leaderboard(summary: Data) -> Parts:
    sign = -1 if summary["higher_is_better"] else 1
    members = sorted(summary["members"], key=lambda row: (row["score"] is None, sign * (row["score"] or 0)))
    others = list(summary["cv"]["secondary"])
    header = ["member", "family", summary["metric"], *others, "weight", "seconds", "verdict"]
    rows = [
        [row["name"], row["family"], row["score"], *map(row["secondary"].get, others)]
        + [row[key] for key in ("weight", "seconds", "reason")]
        for row in members
    ]
    yield from tables(header, rows)
    yield from (f"Failed: {message}" for message in summary.get("failed", {}).values())
    yield from (f"Warning: {message}" for message in summary["warnings"])
    if summary["notes"]:
        yield " ".join(summary["notes"])


def diversity(diagnosis: Data, members: int = 0) -> Parts:
    """`members` is how many there are, of which the diagnosis may hold only the main ones."""
    names, bins, order = list(diagnosis["curves"]), diagnosis["bins"], diagnosis["order"]
    across = "rows by class, then by prediction" if order == "target" and ": " in bins[0] else f"rows by {order}"
    shown = names[: len(COLOURS)]
    if members > len(shown):
        yield f"Of {members} members, the curves show the main {len(shown)}, and the heat map {len(names[:MOST_BARS])}."
    curves = np.array([diagnosis["curves"][name] for name in shown], dtype=float)

    def chart(title: str, y_title: str, values: list[list[float]]) -> Chart:
        series = [Series(name, range(len(bins)), own) for name, own in zip(shown, values, strict=True)]
        return plot(title, across, y_title, series, [label.partition(" to ")[0] for label in bins])

    yield chart("Error curves", "mean loss", np.nan_to_num(curves).tolist())
    if len(names) < 2:
        return
    yield chart("The same, less their mean", "below 0 is better", np.nan_to_num(curves - curves.mean(axis=0)).tolist())
    pairs = {frozenset((pair["a"], pair["b"])): pair["error_correlation"] or 0 for pair in diagnosis["pairs"]}
    names, least = names[:MOST_BARS], min(*pairs.values(), 0.99)
    values = [[pairs.get(frozenset((a, b)), 1.0) for b in names] for a in names]
    digits = 3 if least > 0.9 else 2
    yield heat_map(
        "Correlation of errors: paler pairs blend better",
        names,
        [[(value - least) / (1 - least) for value in row] for row in values],
        [["1" if value == 1 else f"{value:.{digits}f}".replace("0.", ".") for value in row] for row in values],
    )


def weights(summary: Data) -> Parts:
    members = sorted((row for row in summary["members"] if row["weight"]), key=lambda row: -abs(row["weight"]))
    title = "Weights" if len(members) <= MOST_BARS else f"The largest {MOST_BARS} of {len(members)} weights"
    if members:
        yield bars(title, [Bar(row["name"], row["weight"], f"{row['weight']:.0%}") for row in members[:MOST_BARS]])


def intervals(title: str, rows: list[Data]) -> Parts:
    def bar(row: Data) -> Bar:
        known = row["low"] is not None and row["high"] is not None
        interval = (row["low"], row["high"]) if known else (row["gain"], row["gain"])
        return Bar(row["name"], row["gain"], f"{rough(row['gain'])} {row['verdict']}", interval)

    if measured := [bar(row) for row in rows if row["gain"] is not None]:
        yield bars(title, measured)


def ablations(analyses: Data) -> Parts:
    records = analyses.get("ablations", [])
    if records:
        yield "Gains with their 95% intervals, the newest first. To the right of the line, it helps."
    for record in records[:MOST_ABLATIONS]:
        date, quick = record["date"][:16].replace("T", " "), ", quick" * bool(record["quick"])
        yield from intervals(f"Gain in {record['metric']}, {date}{quick}", record["rows"])
        yield " ".join(record["notes"])


def learning(analyses: Data) -> Parts:
    members = analyses.get("learning", [])
    rows = ([row["member"], row["train"], row["validation"], row["reading"]] for row in members)
    yield from tables(["member", "train", "validation", "reading"], rows)
    drawn = sorted(members, key=lambda row: not row["reading"].startswith("high"))[:MOST_CURVES]
    for row in drawn:
        yield f"{row['member']}, {row['reading']}: {row['why']}."
        for unit in ("rows", "rounds"):
            if len(points := row[f"by_{unit}"]) > 1:
                across = [point["at"] for point in points]
                sides = {side: [point[side] for point in points] for side in ("train", "validation")}
                series = [Series(side, across, losses, "marked") for side, losses in sides.items()]
                if unit == "rounds" and row["rounds"]:
                    span = [min(sides["train"]), max(sides["validation"])]
                    series.append(Series("rounds kept", [row["rounds"]] * 2, span, "guide"))
                yield plot(f"{row['member']}, by {unit}", unit, analyses["loss"], series)


def importance(analyses: Data) -> Parts:
    def shares(title: str, key: str, rows: list[Data]) -> Chart:
        title += f": the top {MOST_BARS} of {len(rows):,}" * (len(rows) > MOST_BARS)
        return bars(title, [Bar(row[key], row["share"], f"{row['share']:.1%}") for row in rows[:MOST_BARS]])

    if found := analyses.get("importance"):
        yield f"From one fold of {', '.join(found['members'])}, by their weights in the ensemble."
        yield shares("By column", "column", found["columns"])
        yield shares("By block", "block", found["blocks"])
    if terms := analyses.get("linear_weights"):
        several = len({term["output"] for term in terms}) > 1
        names = [f"{term['term']} → {term['output']}" if several else term["term"] for term in terms]
        rows = [Bar(name, term["weight"], f"{term['weight']:+.3g}") for name, term in zip(names, terms, strict=True)]
        yield bars("Linear weights, per standard deviation or level", rows)


def search(analyses: Data) -> Parts:
    yield from tables(
        ["feature", "folds that kept it"], ([row["name"], row["folds"]] for row in analyses.get("search", [])), 8
    )
