"""The page: its figures against scikit-learn's, its cost, every kind of task, and a real browser."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from html.parser import HTMLParser
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from oofstack import Competition
from oofstack.report import notebook
from oofstack.workspace import Workspace

LINEAR = {"models": ["linear"], "members": {"linear": {"blocks": ["raw"]}}, "folds": 3}
MARKUP = """</svg><img src=x.png onerror="alert(1)"><b>"""
CELL = "<script>alert(2)</script>"


def rows(count=300, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"id": range(count), "a": random.normal(size=count), "b": random.normal(size=count)})
    frame["kind"] = random.choice(["p", "q", "r"], count)
    return frame, 2 * frame.a - frame.b + random.normal(size=count)


def competition(folder, frame, target="y", *, test=True, **settings):
    unlabelled = frame.drop(columns=target).assign(id=frame.id + 10_000) if test else None
    return Competition(
        frame, test=unlabelled, workspace=folder, target=target, id="id", quiet=True, **LINEAR | settings
    )


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def test_classification_figures_equal_scikit_learns(tmp_path):
    frame, signal = rows(500)
    frame["y"] = (signal > 1).astype(int)
    comp = competition(tmp_path, frame)
    analyses = comp.report()["analyses"]
    labels, scores = frame.y.to_numpy(), comp.oof()["linear"].to_numpy()
    (curves,) = analyses["class_curves"]
    assert curves["auc"] == pytest.approx(metrics.roc_auc_score(labels, scores))
    assert curves["average_precision"] == pytest.approx(metrics.average_precision_score(labels, scores))
    for index in range(0, len(curves["threshold"]), 15):
        answered = scores >= curves["threshold"][index] - 1e-9
        assert curves["precision"][index] == pytest.approx(metrics.precision_score(labels, answered))
        assert curves["recall"][index] == pytest.approx(metrics.recall_score(labels, answered))
        assert curves["f1"][index] == pytest.approx(metrics.f1_score(labels, answered))
        assert curves["false_positive_rate"][index] == pytest.approx(answered[labels == 0].mean())
    for top in curves["top"]:
        assert top["precision"] == pytest.approx(labels[np.argsort(-scores)[: top["n"]]].mean())
    tenths = np.argsort(-scores).reshape(10, -1)
    assert curves["calibration"]["observed"] == pytest.approx(labels[tenths].mean(axis=1))
    assert analyses["confusion"]["counts"] == metrics.confusion_matrix(labels, scores > 0.5).tolist()


def test_weights_importance_and_gaps_are_those_planted(tmp_path):
    frame, signal = rows(1500)
    frame = frame.assign(y=100 + signal, b=frame.b * 50, holes=np.where(frame.id % 4, frame.id % 7, np.nan))
    analyses = competition(tmp_path, frame).report()["analyses"]
    weights = {row["term"]: row["weight"] for row in analyses["linear_weights"]}
    assert (weights["a"], weights["b"]) == pytest.approx((2, -1), abs=0.2)
    assert [row["column"] for row in analyses["importance"]["columns"][:2]] == ["a", "b"]
    assert analyses["importance"]["blocks"] == [{"block": "raw", "share": pytest.approx(1)}]
    assert analyses["gaps"] == [{"column": "holes", "train": 0.25, "test": 0.25}]
    curve = analyses["learning"][0]["by_rows"]
    assert [point["at"] for point in curve] == [125, 250, 500, 1000]
    assert curve[-1]["validation"] == pytest.approx(1, abs=0.2)


def test_a_run_trains_nothing_for_the_page_but_keeps_what_report_added(tmp_path, demo_data, oofstack):
    def page():
        return (tmp_path / "report.html").read_text("utf-8")

    oofstack("run", demo_data, "--workspace", tmp_path, "--models", "linear,lightgbm", "--folds", 2)
    assert "debt / income" in page() or "income / debt" in page()
    assert "Learning curves" not in page()
    assert "Adversarial" not in page()
    row = {"name": "dates", "gain": -0.01, "low": -0.02, "high": -0.001, "verdict": "hurts"}
    record = {"date": "2025-03-04T05:06:07", "metric": "auc", "quick": False, "rows": [row], "notes": []}
    Workspace(tmp_path).write("ablations/0001", record)
    result = oofstack("report", "--workspace", tmp_path)
    assert result["computed"] == {"blocks": [], "models": []}
    full = page()
    assert all(text in full for text in ("lightgbm, by rounds", "linear, by rows", "Adversarial", "-0.01 hurts"))
    oofstack("run", "--workspace", tmp_path)
    assert page() == full


def test_an_analysis_that_fails_is_named_and_costs_no_run(tmp_path, monkeypatch):
    monkeypatch.setattr("oofstack.analysis.leaks._explained", lambda *_: 1 / 0)
    frame, signal = rows()
    assert competition(tmp_path, frame.assign(y=signal)).run()["submission"]
    assert "“leaks” failed. ZeroDivisionError" in (tmp_path / "report.html").read_text("utf-8")


def test_the_page_of_a_run_loads_no_heavy_library():
    code = "import sys, oofstack.report.page; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "oofstack.analysis.survey" in loaded
    assert not {"sklearn", "scipy.stats", "torch", "lightgbm", "xgboost", "matplotlib"} & set(loaded)


TASKS = {
    "several binary targets": (lambda s: {"y": (s > 0) * 1, "z": (s > 1) * 1}, {"target": ["y", "z"]}, "ROC"),
    "several numeric targets": (lambda s: {"y": s, "z": s * s}, {"target": ["y", "z"]}, "Residuals"),
    "ordinal": (lambda s: {"y": np.digitize(s, [-2, 0, 2])}, {"metric": "qwk"}, "Confusion"),
    "top three": (lambda s: {"y": pd.qcut(s, 5, list("vwxyz")).astype(str)}, {"metric": "map@3"}, "Confusion"),
    "ranking": (
        lambda s: {"y": np.digitize(s, [0, 2]), "q": s.index // 10},
        {"metric": "ndcg@5", "query": "q"},
        "worst",
    ),
    "time folds": (lambda s: {"y": s, "day": s.index // 3}, {"time": "day"}, "Residuals"),
    "weights, repeats, logs": (
        lambda s: {"y": np.exp(s), "w": s.index % 3},
        {"weight": "w", "repeats": 2, "metric": "rmsle"},
        "in logs",
    ),
    "no test file": (lambda s: {"y": s}, {"test": False}, "Residuals"),
    "a budget": (lambda s: {"y": s}, {"budget": 30}, "Residuals"),
}


@pytest.mark.parametrize("name", TASKS)
def test_every_task_has_a_page_and_explanations(tmp_path, name):
    columns, settings, expected = TASKS[name]
    frame, signal = rows()
    comp = competition(tmp_path, frame.assign(**columns(signal)), **settings)
    comp.run()
    assert expected in (tmp_path / "report.html").read_text("utf-8")
    result = comp.report()
    assert result["analyses"]["failed"] == {}
    assert result["analyses"]["complete"]
    assert not re.search(r"\b(nan|inf|None)\b", (tmp_path / "report.html").read_text("utf-8"))
    assert comp.explain(299)["features"]
    assert not settings.get("test", True) or comp.explain(10_000)["features"]


@pytest.mark.parametrize("labels", [[0, 1, 0, 1, 0, 1], [0.5, 1.5, 2.25, 3.0, 9.0, 1.0]])
def test_six_rows_have_a_page(tmp_path, labels):
    comp = competition(tmp_path, rows(6)[0].assign(y=labels, same=1), models=["linear", "lightgbm"])
    analyses = comp.report()["analyses"]
    assert analyses["failed"] == {}
    assert len(analyses["bad_cases"]) == 6


def test_imports_are_shown_and_an_ensemble_without_a_score_has_a_page(tmp_path):
    frame, signal = rows()
    comp = competition(tmp_path, frame.assign(y=signal))
    theirs = (2 * frame.a - frame.b + frame.id % 3).to_numpy()
    comp.import_predictions("theirs", theirs, theirs, trust=True)
    comp.import_predictions("blind", test=theirs)
    assert set(comp.report()["analyses"]["diversity"]["curves"]) == {"linear", "theirs"}
    comp.run(ensemble={"weights": {"blind": 0.5}})
    assert "no score" in (tmp_path / "report.html").read_text("utf-8")
    assert comp.report()["analyses"]["failed"] == {}
    assert "blind" in [member["member"] for member in comp.explain(10_000)["members"]]


@pytest.fixture
def marked_up(tmp_path):
    frame, signal = rows()
    frame = frame.rename(columns={"a": MARKUP}).assign(kind=frame.kind.replace("p", CELL))
    return competition(tmp_path / "workspace", frame.assign(y=pd.qcut(signal, 3, ["<i>", "&amp;", "z"]).astype(str)))


def test_notebooks_get_plots_in_which_markup_stays_text(marked_up):
    for result in (marked_up.run(), marked_up.diagnose(), marked_up.report()):
        page = Page(result._repr_html_())
        assert "svg" in page.tags
        assert not {"img", "script", "i"} & page.tags
    assert MARKUP in page.texts
    row = {"name": MARKUP, "gain": 0.1, "low": None, "high": None, "verdict": "unclear"}
    assert MARKUP in Page(notebook.figures("ablate", {"rows": [row]})).texts
    assert notebook.figures("status", {}) == ""


def open_in_chromium(path, folder):
    """The DOM after loading, what the console said, and the addresses that the page asked for."""
    chromium = shutil.which("chromium")
    if chromium is None and not os.environ.get("CI"):
        pytest.skip("chromium is not on PATH")
    quiet = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags = [*quiet.split(), "disable-sync", "enable-logging=stderr", "dump-dom", f"user-data-dir={folder}"]
    flags += [f"log-net-log={folder}.json", "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    flags += ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [chromium, *(f"--{flag}" for flag in flags), path.as_uri()]
    ran = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True)
    events = json.loads(folder.with_suffix(".json").read_text("utf-8"))["events"]
    # The browser's own requests have no page behind them.
    asked = [
        event["params"] for event in events if "file://" in event.get("params", {}).get("network_isolation_key", "")
    ]
    return ran.stdout, [line for line in ran.stderr.splitlines() if ":CONSOLE" in line], [one["url"] for one in asked]


def test_a_browser_shows_markup_as_text_with_no_error_or_request(marked_up, tmp_path):
    marked_up.report()
    dom, console, requests = open_in_chromium(marked_up.workspace / "report.html", tmp_path / "profile")
    assert (console, requests) == ([], [])
    page = Page(dom)
    assert {MARKUP, CELL, "<i>", "&amp;"} <= set(page.texts)
    assert "svg" in page.tags
    assert not {"img", "script", "i", "link", "iframe"} & page.tags


def test_the_browser_check_sees_an_error_and_a_request(tmp_path):
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address, path = f"http://127.0.0.1:{server.server_port}/x.png", tmp_path / "faulty.html"
        path.write_text(f'<svg><circle r="nan"/></svg><img src="{address}">')
        try:
            _, console, requests = open_in_chromium(path, tmp_path / "profile")
        finally:
            server.shutdown()
    assert console
    assert requests == [address]
