"""The main job, through the command line."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from oofstack import Competition
from oofstack.cli.options import SETTINGS
from oofstack.competition.settings import TABLES, Settings
from oofstack.demo import make_loans

QUICK = ("--metric", "auc", "--models", "linear,lightgbm", "--folds", "3")
WATCHED = """
import atexit, sys
atexit.register(lambda: print("loaded:", *sorted({"numpy", "pandas"} & set(sys.modules)), file=sys.stderr))
import oofstack.__main__
"""
NOTHING = {"blocks": [], "models": []}


@pytest.fixture(scope="module")
def finished(demo_data, tmp_path_factory):
    """A workspace in which the whole default plan has run."""
    comp = Competition(demo_data, workspace=tmp_path_factory.mktemp("run") / "workspace", metric="auc", quiet=True)
    return comp, comp.run()


@pytest.fixture
def workspace(finished, tmp_path):
    return Path(shutil.copytree(finished[0].workspace, tmp_path / "moved"))


def test_all_four_families_give_a_submission_in_the_samples_shape(finished, demo_data):
    comp, summary = finished
    submission, sample = (
        pd.read_csv(comp.workspace / "submission.csv"),
        pd.read_csv(demo_data / "sample_submission.csv"),
    )
    assert {"linear", "xgboost", "lightgbm", "mlp"} <= {member["family"] for member in summary["members"]}
    assert list(submission) == list(sample)
    assert submission["id"].equals(sample["id"])
    assert sum(member["weight"] for member in summary["members"]) == pytest.approx(1)
    assert json.loads((comp.workspace / "summary.json").read_text()) == summary
    on_test = roc_auc_score(make_loans(900)["default"][600:], submission["default"])
    assert on_test > 0.7
    assert summary["cv"]["score"] == pytest.approx(on_test, abs=0.1)


def test_a_second_run_loads_neither_pandas_nor_the_users_code(oofstack, workspace):
    (workspace / "blocks.py").write_text("print('blocks.py ran')\n")
    assert oofstack("run", "--workspace", workspace)["computed"] == NOTHING
    again = subprocess.run(
        [sys.executable, "-c", WATCHED, "run", "--json"], cwd=workspace, capture_output=True, text=True
    )
    assert again.stderr == "loaded:\n"
    assert json.loads(again.stdout)["computed"] == NOTHING


def test_help_loads_no_heavy_library():
    shown = subprocess.run([sys.executable, "-c", WATCHED, "run", "--help"], capture_output=True, text=True)
    assert "--metric" in shown.stdout
    assert shown.stderr == "loaded:\n"


@pytest.mark.slow
def test_one_job_and_two_write_the_same_bytes(oofstack, finished, demo_data, tmp_path):
    oofstack("run", demo_data, "--workspace", tmp_path, "--metric", "auc", "--jobs", 1)
    assert (tmp_path / "submission.csv").read_bytes() == (finished[0].workspace / "submission.csv").read_bytes()


def test_a_changed_label_is_noticed_though_the_file_keeps_its_size_and_date(oofstack, demo_data, tmp_path):
    data = Path(shutil.copytree(demo_data, tmp_path / "data"))
    arguments = ("run", data, "--workspace", tmp_path / "workspace", *QUICK)
    oofstack(*arguments)
    (data / "train.csv").write_text((data / "train.csv").read_text().replace(",0\n", ",1\n", 1))
    shutil.copystat(demo_data / "train.csv", data / "train.csv")
    computed = oofstack(*arguments)["computed"]
    assert "lightgbm" in computed["models"]
    assert "raw" not in computed["blocks"]


def test_a_zip_and_dataframes_give_the_folders_submission(oofstack, demo_data, tmp_path):
    with zipfile.ZipFile(tmp_path / "loans.zip", "w") as archive:
        for file in demo_data.iterdir():
            archive.write(file, file.name)
    frames = {file.stem: pd.read_csv(file) for file in demo_data.iterdir()}
    oofstack("run", demo_data, "--workspace", tmp_path / "folder", *QUICK)
    oofstack("run", tmp_path / "loans.zip", "--workspace", tmp_path / "zip", *QUICK)
    Competition(**frames, workspace=tmp_path / "frames", metric="auc", models=["linear", "lightgbm"], folds=3).run()
    assert len({(tmp_path / name / "submission.csv").read_bytes() for name in ("folder", "zip", "frames")}) == 1


def test_with_no_test_file_it_cross_validates_and_stops(oofstack, demo_data, tmp_path):
    summary = oofstack("run", demo_data / "train.csv", "--target", "default", "--workspace", tmp_path, *QUICK)
    assert summary["cv"]["score"] > 0.65
    assert not (tmp_path / "submission.csv").exists()


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (("--target", "defualt"), ["defualt", "'default'"]),
        (("--metric", "acu"), ["acu", "'auc'"]),
        (("--metric", "ndcg@5"), ["ndcg@5"]),
        (("--models", "lightgmb"), ["'lightgbm'"]),
        (("--force", "lightgmb"), ["'lightgbm'"]),
        (("--data", "nowhere"), ["nowhere"]),
    ],
)
def test_a_mistake_exits_2_and_leaves_the_workspace_as_it_was(oofstack, workspace, mistake, words):
    before = [(workspace / name).read_bytes() for name in ("submission.csv", "competition.toml")]
    message = oofstack("run", "--workspace", workspace, *mistake, status=2)
    assert all(word in message for word in words), message
    assert before == [(workspace / name).read_bytes() for name in ("submission.csv", "competition.toml")]


@pytest.mark.parametrize("fault", ["no training file", "duplicate test ids"])
def test_faulty_files_exit_2_and_leave_the_submission(oofstack, workspace, demo_data, tmp_path, fault):
    data, before = Path(shutil.copytree(demo_data, tmp_path / "data")), (workspace / "submission.csv").read_bytes()
    if fault == "no training file":
        (data / "train.csv").unlink()
    else:
        (data / "test.csv").write_text((data / "test.csv").read_text().replace("\n601,", "\n600,"))
    message = oofstack("run", data, "--workspace", workspace, status=2)
    assert ("train" if fault == "no training file" else "600") in message
    assert (workspace / "submission.csv").read_bytes() == before


def test_the_workspace_is_named_after_the_data_and_is_never_inside_it(oofstack, demo_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert oofstack("init", demo_data, "--metric", "auc")["workspace"] == str(tmp_path / "data-oofstack")
    assert "inside the data" in oofstack("init", demo_data, "--workspace", demo_data / "work", status=2)
    assert sorted(path.name for path in demo_data.iterdir()) == ["sample_submission.csv", "test.csv", "train.csv"]


def test_a_new_workspaces_makefile_runs_a_stage_on_a_path_with_odd_characters(oofstack, demo_data, tmp_path):
    data = shutil.copytree(demo_data, tmp_path / "it's $HOME `data`")
    oofstack("init", data, "--workspace", tmp_path / "workspace", *QUICK)
    command = ["make", "--silent", "status", f"DATA={data}", f"OOFSTACK={sys.executable} -m oofstack", "ARGS=--json"]
    made = subprocess.run(command, cwd=tmp_path / "workspace", capture_output=True, text=True)
    assert made.returncode == 0, made.stderr
    assert {row["reason"] for row in json.loads(made.stdout)["models"]} == {"not computed yet"}


def test_each_stage_computes_what_it_needs_and_later_ones_reuse_it(oofstack, demo_data, tmp_path):
    def stage(name):
        return oofstack(name, demo_data, "--workspace", tmp_path, *QUICK)

    assert stage("features")["computed"]["models"] == []
    assert stage("train")["computed"]["models"]
    diagnosis = stage("diagnose")
    assert all(0 < pair["error_correlation"] <= 1 for pair in diagnosis["pairs"])
    assert all(member["reason"] for member in diagnosis["members"])
    assert [stage(name)["computed"] for name in ("blend", "stack")] == [NOTHING] * 2
    assert not (tmp_path / "submission.csv").exists()
    assert stage("submission")["computed"] == NOTHING
    assert (tmp_path / "submission.csv").exists()


def test_secondary_metrics_show_beside_the_main_one(workspace):
    summary = Competition(workspace=workspace, secondary=["gini", "logloss"], quiet=True).run()
    assert summary["cv"]["secondary"]["gini"] == pytest.approx(2 * summary["cv"]["score"] - 1)
    assert "logloss" in str(summary)
    assert summary["computed"] == NOTHING


def test_a_metric_of_ones_own_is_one_decorated_function(workspace):
    (workspace / "blocks.py").write_text(
        "from oofstack import metric\n"
        "@metric(higher_is_better=False, takes='probability')\n"
        "def own_brier(labels, predicted):\n"
        "    return ((labels - predicted) ** 2).mean()\n"
    )
    summary = Competition(workspace=workspace, metric="own_brier", secondary="brier", quiet=True).run()
    assert summary["cv"]["score"] == pytest.approx(summary["cv"]["secondary"]["brier"])


def test_every_setting_has_a_flag():
    assert set(SETTINGS) == set(Settings.model_fields) - {"data", *TABLES}


def test_control_characters_in_users_text_are_shown_not_obeyed(oofstack, workspace):
    assert "\x1b" not in oofstack("run", "--workspace", workspace, "--data", "no\x1b[2Jwhere", status=2)
