import tomllib
from pathlib import Path

import pytest
from contest_builders import Folder, ordinary

from oofstack.competition.errors import UserError
from oofstack.competition.settings import Settings, make_settings
from oofstack.competition.settings_file import read_settings, set_entry, write_settings


@pytest.fixture
def folder(tmp_path):
    return ordinary(Folder(tmp_path), [3, 4, 5] * 4, {"y": 4})


@pytest.fixture
def path(tmp_path):
    return tmp_path / "competition.toml"


def run(folder, path, **overrides):
    contest = folder.open(**read_settings(path) | overrides)
    write_settings(path, contest, overrides)
    return contest


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_values_are_taken_in_their_loose_forms():
    settings = make_settings({"target": "y", "budget": 0, "positive": 1, "separator": "tab", "folds": None})
    assert (settings.target, settings.budget, settings.positive) == (["y"], None, "1")
    assert (settings.separator, settings.folds) == ("\t", 5)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"fold": 3}, "Did you mean 'folds'"),
        ({"folds": 1}, "`folds` cannot be 1"),
        ({"budget": -1}, "`budget` cannot be -1"),
        ({"encoding": "klingon"}, "`encoding` cannot be 'klingon'"),
        ({"columns": {"x": "numeric"}}, "`columns.x` cannot be 'numeric'.*'number'"),
    ],
)
def test_bad_values_are_named(values, message):
    with pytest.raises(UserError, match=message):
        make_settings(values)


def test_every_choice_is_written_but_only_the_users_are_read_back(folder, path):
    run(folder, path, folds=3, columns={"x": "category"})
    written = tomllib.loads(path.read_text())
    assert (written["task"], written["target"], written["seed"]) == ("multiclass", ["y"], 0)
    assert read_settings(path) == {"data": str(folder.data), "folds": 3, "columns": {"x": "category"}}


def test_an_unchanged_file_is_not_written_again(folder, path):
    run(folder, path, folds=3)
    before = path.stat()
    run(folder, path)
    run(folder, path, folds=3)
    assert (path.stat().st_ino, path.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_inferred_values_never_go_stale(folder, path):
    run(folder, path)
    assert run(folder, path, metric="qwk").truth.task == "ordinal"
    assert run(folder, path, metric="rmse").settings.scheme == "plain"
    assert tomllib.loads(path.read_text())["task"] == "regression"
    assert read_settings(path)["metric"] == "rmse"


def test_an_edited_value_wins_and_comments_are_kept(folder, path):
    run(folder, path)
    edit(path, "folds = 5", "# three is enough\nfolds = 3")
    seed_line = next(line for line in path.read_text().splitlines() if line.startswith("seed"))
    edit(path, seed_line, seed_line + " lucky")
    assert len(run(folder, path, seed=7).plan.folds) == 3
    assert "# three is enough\nfolds = 3" in path.read_text()
    assert "lucky" in path.read_text()
    assert read_settings(path)["seed"] == 7


def test_new_keys_stay_out_of_the_users_tables(folder, path):
    path.write_text('# mine\n[columns]\nx = "category"')
    run(folder, path, holdout=0.5)
    assert read_settings(path) == {"data": str(folder.data), "holdout": 0.5, "columns": {"x": "category"}}
    assert "# mine\n[columns]" in path.read_text()


def test_entries_are_added_and_replaced(folder, path):
    run(folder, path)
    set_entry(path, "members", "deep", {"model": "lightgbm", "params": {"num_leaves": 255}})
    set_entry(path, "blocks", "counts", {"enabled": False})
    set_entry(path, "members", "wide", {"model": "mlp"})
    set_entry(path, "members", "deep", {"model": "xgboost"})
    assert run(folder, path, holdout=0.5).settings.members == {"deep": {"model": "xgboost"}, "wide": {"model": "mlp"}}


def test_bad_toml_names_the_file_and_the_line(path):
    path.write_text("folds = 3\nmetric = auc\n")
    with pytest.raises(UserError, match=r"competition\.toml is not valid TOML.*line 2"):
        read_settings(path)


def test_the_docs_list_every_key():
    page = (Path(__file__).parents[2] / "docs/settings.md").read_text(encoding="utf-8")
    assert [key for key in Settings.model_fields if f"| `{key}`" not in page and f"| `[{key}" not in page] == []
