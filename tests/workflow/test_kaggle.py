"""`kaggle:SLUG` and `upload`, against a stand-in for Kaggle's command."""

import json
import shutil
import sys

import pytest

from oofstack.stages import upload

STAND_IN = """
import csv, json, shutil, sys
from pathlib import Path

site = Path(__file__).with_name("site.json")
state = json.loads(site.read_text())
action, options = sys.argv[2], dict(zip(sys.argv[3::2], sys.argv[4::2]))
state["calls"].append(action)
if options["-c"] != "loans":
    sys.exit("403 Client Error: Forbidden")
if action == "download":
    shutil.make_archive(Path(options["-p"], "loans"), "zip", state["data"])
elif action == "submit" and state["verdict"] == "refused":
    print("Could not submit to competition")
elif action == "submit":
    state["sent"].insert(0, {"text": Path(options["-f"]).read_text(), "message": options["-m"], "asked": 0})
else:
    print("Warning: Looks like you're using an outdated API Version")
    rows = [["ref", "fileName", "date", "description", "status", "publicScore", "privateScore"]]
    for one in state["sent"]:
        one["asked"] += 1
        status = "PENDING" if one["asked"] < 3 else state["verdict"].upper()
        score = "0.75" if status == "COMPLETE" else ""
        rows.append([1, "a.csv", "2027-01-01", one["message"], f"SubmissionStatus.{status}", score, ""])
    csv.writer(sys.stdout).writerows(rows) if state["sent"] else print("No submissions found")
site.write_text(json.dumps(state))
"""


@pytest.fixture
def site(tmp_path, demo_data, monkeypatch):
    """Returns what the stand-in has been sent, after making any changes to its state."""
    folder = tmp_path / "bin"
    folder.mkdir()
    (folder / "kaggle").write_text(f"#!{sys.executable}\n{STAND_IN}")
    (folder / "kaggle").chmod(0o755)
    (folder / "site.json").write_text(
        json.dumps({"data": str(demo_data), "calls": [], "sent": [], "verdict": "complete"})
    )
    monkeypatch.setenv("PATH", str(folder), prepend=":")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(upload, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(upload, "LISTING_SECONDS", 0.01)

    def state(**changes):
        now = json.loads((folder / "site.json").read_text()) | changes
        (folder / "site.json").write_text(json.dumps(now))
        return now

    return state


@pytest.fixture
def workspace(site, oofstack, tmp_path, monkeypatch):
    oofstack("init", "kaggle:loans", "--metric", "auc", "--models", "linear", "--folds", 2)
    monkeypatch.chdir(tmp_path / "loans-oofstack")
    oofstack("run")
    return tmp_path / "loans-oofstack"


def test_it_downloads_once_uploads_only_on_request_and_notes_the_public_score(site, workspace, oofstack):
    assert site()["calls"] == ["download"]
    message = 'a "quoted", $(text)'
    result = oofstack("upload", "--message", message)
    assert (result["sent"], result["public"]) == (True, 0.75)
    [sent] = site()["sent"]
    assert sent["text"] == (workspace / "submission.csv").read_text()
    assert sent["message"].startswith(message)
    assert oofstack("leaderboard")["submissions"][0]["public"] == 0.75
    oofstack("run", "kaggle:loans")
    assert site()["calls"].count("download") == 1


def test_a_pending_score_is_fetched_later_and_nothing_is_sent_twice(site, workspace, oofstack):
    assert oofstack("upload", "--wait", 0)["status"] == "pending"
    again = oofstack("upload", 1)
    assert (again["sent"], again["public"], len(site()["sent"])) == (False, 0.75, 1)


@pytest.mark.parametrize(("verdict", "words"), [("refused", "Could not submit"), ("error", "could not score")])
def test_a_refusal_is_an_error_even_if_the_command_ends_well(site, workspace, oofstack, verdict, words):
    site(verdict=verdict)
    assert words in oofstack("upload", status=2)
    assert oofstack("leaderboard")["submissions"][0]["public"] is None


def test_a_file_that_kaggle_failed_to_score_can_be_sent_again(site, workspace, oofstack):
    site(verdict="error")
    for _ in range(2):
        oofstack("upload", status=2)
    assert len(site()["sent"]) == 2


def test_a_workspace_is_not_relabelled_as_another_competition(site, workspace, oofstack):
    assert "made for another competition (loans)" in oofstack("init", "kaggle:houses", status=2)


def test_an_edited_file_is_not_passed_off_as_a_submission(site, workspace, oofstack):
    (workspace / "submission.csv").write_text("edited")
    assert "has been edited" in oofstack("upload", status=2)
    assert not site()["sent"]


def test_a_moved_workspace_neither_downloads_again_nor_loses_its_data(site, workspace, oofstack, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.move(workspace, tmp_path / "moved"))
    assert oofstack("run")["computed"]["models"] == []
    assert site()["calls"] == ["download"]


def test_faults_are_named(site, oofstack, demo_data, monkeypatch):
    assert "403 Client Error" in oofstack("init", "kaggle:closed", status=2)
    assert "such as titanic" in oofstack("init", "kaggle:--help", status=2)
    oofstack("init", demo_data, "--workspace", "own", "--metric", "auc")
    assert "--kaggle titanic" in oofstack("upload", "--workspace", "own", status=2)
    monkeypatch.setattr(shutil, "which", lambda *_, **__: None)
    assert "pip install kaggle" in oofstack("init", "kaggle:loans", status=2)
