"""The page's sections on where the error is, and on the data."""

import numpy as np

from oofstack.report.charts import Bar, Chart, Series, bars, heat_map, plot, shorten
from oofstack.report.tables import Data, Parts, percent, tables

MOST_CLASSES, MOST_COLUMNS = 15, 12
DIAGONAL = Series("", (0, 1), (0, 1), "guide")


def segments(analyses: Data) -> Parts:
    rows = [
        [row["rule"], percent(row["row_share"]), percent(row["loss_share"]), f"{row['ratio']:.1f}", row["suspect"]]
        for row in analyses.get("segments", [])
    ]
    yield from tables(["segment", "of the rows", "of the loss", "times the rest's loss", "more than expected"], rows)
    if not (cases := analyses.get("bad_cases")):
        return
    names = list(cases[0]["columns"])
    ranks = {row["column"]: row["share"] for row in reversed(analyses.get("importance", {}).get("columns", []))}
    shown = sorted(names, key=lambda name: -ranks.get(name, 0))[:MOST_COLUMNS]
    part = f", with {len(shown)} of their {len(names):,} columns" * (len(shown) < len(names))
    yield f"The worst rows by {analyses['loss']}{part}. To see how one was predicted: oofstack explain ID"
    rows = [
        [case["id"], case["truth"], case["predicted"], percent(case["loss_share"]), *map(case["columns"].get, shown)]
        for case in cases
    ]
    yield from tables(["id", "truth", "predicted", "of the loss", *shown], rows)


def classification(analyses: Data) -> Parts:
    if table := analyses.get("confusion"):
        verdict = "against" if table["beats_majority"] else "no better than the"
        majority = f"{percent(table['majority'])} of always answering the majority class"
        yield f"Accuracy is {percent(table['accuracy'])}, {verdict} {majority}."
    curves = analyses.get("class_curves", [])
    if curves:
        roc = [
            Series(
                f"{shorten(one['name'], 20)}: {one['auc']:.3f}", [0, *one["false_positive_rate"]], [0, *one["recall"]]
            )
            for one in curves
        ]
        yield plot("ROC, with its area", "false positive rate", "recall", [*roc, DIAGONAL])
        series = [
            Series(f"{shorten(one['name'], 20)}: {one['average_precision']:.3f}", one["recall"], one["precision"])
            for one in curves
        ]
        yield plot("Precision and recall, with average precision", "recall", "precision", series)
        yield _sweep(curves)
        rates = {one["name"]: one["calibration"] for one in curves}
        series = [Series(name, own["predicted"], own["observed"], "marked") for name, own in rates.items()]
        top = max(max(own["predicted"]) for own in rates.values())
        yield plot("Calibration", "predicted", "observed", [*series, Series("", (0, top), (0, top), "guide")])
    if table:
        yield _confusion(table)
    rows = [
        [one["name"], f"{top['n']:,}", percent(top["precision"]), percent(top["recall"])]
        for one in curves
        for top in one["top"]
    ]
    yield from tables(["likeliest for", "top N rows", "precision at N", "recall at N"], rows, 5)


def _sweep(curves: list[Data]) -> Chart:
    if len(curves) > 1:
        series = [Series(one["name"], one["threshold"], one["f1"]) for one in curves]
        return plot("Threshold sweep", "threshold", "F1", series)
    series = [Series(name, curves[0]["threshold"], curves[0][name]) for name in ("f1", "precision", "recall")]
    return plot("Threshold sweep", "threshold", "", series)


def _confusion(table: Data) -> Chart:
    counts = np.array(table["counts"])
    totals = counts.sum(axis=1)
    shown = np.sort(np.argsort(-totals, kind="stable")[:MOST_CLASSES])
    counts = counts[np.ix_(shown, shown)]
    part = f", for the commonest {len(shown)} of {len(totals)} classes" * (len(shown) < len(totals))
    return heat_map(
        f"Confusion: true classes down, answers across{part}",
        [table["classes"][index] for index in shown],
        (counts / np.maximum(totals[shown, None], 1e-300)).tolist(),
        [[f"{count:,.0f}" for count in row] for row in counts],
    )


def residuals(analyses: Data) -> Parts:
    if not (found := analyses.get("residuals")):
        return
    title, scale = f"Residuals of {found['target']}", ", in logs" * found["in_logs"]
    level = Series("", (min(found["predicted"]), max(found["predicted"])), (0, 0), "guide")
    dots = Series("", found["predicted"], found["residual"], "dots")
    yield plot(title, f"prediction{scale}", f"truth less prediction{scale}", [dots, level])
    counts = Series("", found["histogram"]["centres"], found["histogram"]["rows"], "marked")
    yield plot("The middle 99% of residuals", f"truth less prediction{scale}", "rows", [counts])
    rows = [
        Bar(f"the worst {row['rows']:,} ({row['row_share']:.2%})", row["error_share"], percent(row["error_share"]))
        for row in found["worst"]
    ]
    yield bars("How much of the squared error a few rows carry", rows, reach=1)


def data(analyses: Data) -> Parts:
    if copies := analyses.get("duplicates"):
        chance = f" By chance, {percent(copies['by_chance'])} would." if copies["by_chance"] else ""
        if copies["in_test"] is not None:
            chance += f" Of the test rows, {percent(copies['in_test'])} have one among the training rows."
        count = f"{copies['rows']:,} rows ({percent(copies['share'])}) have" if copies["rows"] else "No row has"
        yield f"{count} a duplicate in another fold.{chance}"
    if told := analyses.get("adversarial"):
        score = "cannot be scored" if told["auc"] is None else f"has AUC {told['auc']:.3f} ± {told['stderr']:.3f}"
        yield f"Adversarial validation {score}. At 0.5, a model cannot tell test rows from training rows."
        if told["suspect"]:
            rows = [Bar(row["column"], row["share"], percent(row["share"])) for row in told["columns"]]
            yield bars("What tells test rows from training rows", rows)
    if leaks := analyses.get("leaks"):
        rows = [Bar(row["column"], row["explained"], f"{row['explained']:.0%}") for row in leaks[:MOST_COLUMNS]]
        yield bars("The target's variance that one column explains alone", rows, reach=1)
    drifting = [
        [
            row["column"],
            percent(row["distance"]),
            row["rule"],
            percent(row["train"]),
            percent(row["test"]),
            row["suspect"],
        ]
        for row in analyses.get("drift", [])
    ]
    yield from tables(["train against test", "distance", "differs most at", "train", "test", "drifts"], drifting, 8)
    gaps = [[row["column"], percent(row["train"]), percent(row["test"])] for row in analyses.get("gaps", [])]
    yield from tables(["gaps", "train", "test"], gaps, 8) if gaps else ["No column has gaps."]
