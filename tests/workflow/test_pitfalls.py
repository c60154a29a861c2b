"""Faults that are common in tools of this kind, most of which would give wrong answers silently."""

import re
from concurrent.futures import Future
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from contest_builders import Folder, ordinary
from family_examples import SMALL_FITS, matrix_of
from planted_members import Contest
from tables import competition, numbers, regression, write

from oofstack import Competition, UserError, block
from oofstack.competition import executor, formats
from oofstack.competition.folds import Fold, FoldPlan, Scheme
from oofstack.competition.metrics import find_metric
from oofstack.competition.submission import submission_bytes
from oofstack.competition.truth import Truth
from oofstack.ensembles.procedure import build_ensemble
from oofstack.models import training
from oofstack.models.estimators import Functions
from oofstack.models.families import BUILT_IN, Family

FORMS = {
    "semicolons and decimal commas": lambda frame: frame.to_csv(index=False, sep=";", decimal=","),
    "tabs": lambda frame: frame.to_csv(index=False, sep="\t"),
    "byte-order mark": lambda frame: "\ufeff" + frame.to_csv(index=False),
    "windows line ends": lambda frame: frame.to_csv(index=False, lineterminator="\r\n"),
    "title rows": lambda frame: "Sales\n\n" + frame.to_csv(index=False),
    "empty rows": lambda frame: frame.to_csv(index=False).replace("\n", "\n\n,\n"),
    "spaces": lambda frame: frame.to_csv(index=False).replace(",", " , "),
    "letter case": lambda frame: frame.to_csv(index=False).upper(),
}
VALUES = np.random.default_rng(0).normal(size=(600, 2))
MATRIX, SIGNAL = matrix_of(VALUES), VALUES[:, 0] + 0.3 * np.random.default_rng(1).normal(size=600)
FIT, FRESH = np.arange(300), np.arange(300, 600)
OPTIONS = ("--metric", "rmse", "--models", "linear", "--folds", "2")


@pytest.mark.parametrize("form", FORMS)
def test_a_sample_in_any_form_gives_the_clean_submission(tmp_path, form):
    sample = FORMS[form](pd.DataFrame({"id": [102, 100, 101], "y": 0.5}))
    contest = ordinary(Folder(tmp_path)).write(sample_submission=sample).open(metric="auc")
    lines = submission_bytes(contest.submission(np.array([[0.25], [0.5], [0.75]]))).decode().splitlines()
    assert lines == ["ID,Y" if form == "letter case" else "id,y", "102,0.75", "100,0.25", "101,0.5"]


@pytest.mark.parametrize("form", FORMS)
def test_new_rows_in_any_form_read_as_the_clean_ones(tmp_path, form):
    folder = ordinary(Folder(tmp_path))
    contest = folder.open()
    (tmp_path / "new.csv").write_bytes(FORMS[form](pd.read_csv(folder.data / "test.csv")).encode())
    rows, ids = contest.read_rows(tmp_path / "new.csv")
    pd.testing.assert_frame_equal(rows, folder.store.get(contest.test))
    assert ids.tolist() == ["100", "101", "102"]


def test_names_that_a_booster_would_merge_or_refuse_are_learnt_from_and_shown_as_spelt(tmp_path):
    names = {"x0": "x y", "x1": "x_y", "x2": "size, cm", "x3": "age<30"}
    frame = numbers(400).assign(y=lambda rows: rows.x0 - rows.x1).rename(columns=names)
    comp = competition(tmp_path, frame, models=["linear"])
    trained = comp.train("lightgbm", name="odd", blocks=["raw"], rounds=60, learning_rate=0.3)
    assert trained["members"][0]["score"] < 0.7  # either column alone would leave an error of 1
    shown = comp.features("raw").test
    np.testing.assert_allclose(shown[list(names.values())], frame[list(names.values())][300:], rtol=1e-6)


@pytest.mark.parametrize("row", [0, 199], ids=["train", "test"])
def test_an_edited_cell_recomputes_the_block_that_reads_it(tmp_path, row):
    block(lambda rows: {"twice": 2 * rows["x0"]}, name="mine")
    frame = regression(200)
    for value in (4.5, 7.5):
        frame.loc[row, "x0"] = value
        frames = competition(tmp_path, frame, models=["linear"]).features("mine")
        assert pd.concat(list(frames)).loc[row, "twice"] == 2 * value


def test_infinities_from_a_blocks_ratio_are_counted(tmp_path, capsys):
    block(lambda rows: {"per room": rows["x0"] / rows["rooms"]}, name="mine")
    frame = regression(200).assign(rooms=np.where(np.arange(200) < 37, 0, 2))
    settings = {"metric": "rmse", "folds": 2, "models": ["linear"], "members": {"linear": {"blocks": ["default"]}}}
    summary = Competition(frame, workspace=tmp_path, target="y", **settings).run()
    assert not summary["failed"]
    said = [*capsys.readouterr().err.splitlines(), *summary["notes"], *summary["warnings"]]
    assert any("per room" in line and re.search(r"\b37\b", line) for line in said), said


def load(family):
    for library in BUILT_IN[family].libraries:
        pytest.importorskip(library)
    return BUILT_IN[family].load(), SMALL_FITS.get(family, {})


@pytest.mark.parametrize("family", [name for name, family in BUILT_IN.items() if family.piloted])
def test_a_model_stopped_early_then_saved_and_loaded_predicts_with_the_chosen_rounds(family):
    (model, settings), truth = load(family), Truth("regression", SIGNAL[:, None])
    watch = MATRIX[FRESH], truth[FRESH]
    pilot = training.train(model, settings, MATRIX[FIT], truth[FIT], "squared", watch=watch)
    fixed = training.train(model, settings, MATRIX[FIT], truth[FIT], "squared", rounds=5)
    saved = formats.decode(*formats.encode(training.truncate(model, pilot, 5)))
    loaded, chosen, last = (
        training.infer(BUILT_IN[family].load(), state, MATRIX[FRESH], truth, "squared")
        for state in (saved, fixed, pilot)
    )
    np.testing.assert_allclose(loaded, chosen, atol=1e-4)
    assert not np.allclose(loaded, last, atol=1e-3)


@pytest.mark.parametrize("family", BUILT_IN)
def test_one_of_several_targets_may_have_no_positive_in_a_fold(family):
    labels = np.column_stack([SIGNAL > 0, np.arange(600) == 599]).astype(float)
    (model, settings), truth = load(family), Truth("binary", labels, ("common", "rare"), ("no", "yes"))
    state = training.train(model, settings, MATRIX[FIT], truth[FIT], "log")
    outputs = training.infer(model, state, MATRIX[FRESH], truth, "log")
    assert outputs.shape == (300, 2)
    assert np.corrcoef(outputs[:, 0], SIGNAL[FRESH])[0, 1] > 0.5
    assert outputs[:, 1].mean() < 0.1


@pytest.mark.parametrize("family", BUILT_IN)
def test_a_grade_missing_from_a_fold_moves_no_other_grade(family):
    grades = np.digitize(SIGNAL, [-0.3, 0.3])
    (model, settings), truth = load(family), Truth("ordinal", grades[:, None] * 1.0, classes=("x", "y", "z"))
    rows = FIT[grades[FIT] != 1]
    state = training.train(model, settings, MATRIX[rows], truth[rows], "squared")
    outputs = training.infer(model, state, MATRIX[FRESH], truth, "squared")[:, 0]
    assert outputs[grades[FRESH] == 0].mean() < 1 < outputs[grades[FRESH] == 2].mean()


@pytest.mark.parametrize("grouped", [True, False])
def test_a_stacker_that_remembers_groups_wins_under_random_folds_and_not_under_group_folds(grouped):
    random, groups = np.random.default_rng(0), np.arange(600) // 6
    truth = Truth("regression", random.normal(size=(100, 1))[groups])
    scheme = Scheme(groups=groups if grouped else None)
    folds = [Fold(str(index), 0, *split) for index, split in enumerate(scheme.split(np.arange(600), 5, seed=0))]
    plan = FoldPlan(600, tuple(folds), scheme)
    members = Contest(truth, plan, {name: truth.labels + random.normal(0, 0.7, (600, 1)) for name in "ab"}).members
    memory = Functions(
        lambda X, y: dict(zip(X[:, -1], np.ravel(y), strict=True)),
        lambda seen, X: [seen.get(group, 0.0) for group in X[:, -1]],
    )
    outcome = build_ensemble(members, truth, plan, find_metric("rmse"), stacker=memory, passthrough=matrix_of(groups))
    assert outcome.chosen == ("blend" if grouped else "stack")
    assert (outcome.score.score > 0.3) == grouped


@pytest.mark.parametrize(("platform", "processes"), [("darwin", 2), ("linux", 1)])
def test_on_macos_a_worker_that_has_run_torch_is_given_no_booster(monkeypatch, platform, processes):
    pools = []

    class Pool:
        def __init__(self, *arguments, **keywords):
            self.libraries = set()
            pools.append(self)

        def submit(self, function, order):
            self.libraries |= set(order.libraries)
            future = Future()
            future.set_result(None)
            return future

    monkeypatch.setattr(executor, "sys", SimpleNamespace(platform=platform))
    monkeypatch.setattr(executor, "ProcessPoolExecutor", Pool)
    monkeypatch.setattr(executor, "_idle", [])
    running = executor.LocalExecutor(1)
    for library in ("torch", "lightgbm", "xgboost", "torch"):
        running.submit(library, SimpleNamespace(libraries=(library,)))
        running.as_completed(0)
    assert len(pools) == processes
    assert (pools[0].libraries == {"torch"}) == (platform == "darwin")


def test_settings_are_checked_in_workers_so_that_torch_is_never_loaded_beside_a_booster(tmp_path, monkeypatch):
    loaded = []
    monkeypatch.setattr(Family, "load", loaded.append)
    members = {"net": {"model": "mlp", "width": 32}, "trees": {"model": "lightgbm", "num_leafs": 8}}
    with pytest.raises(UserError, match="num_leafs"):
        competition(tmp_path, regression(200), models=["linear"], members=members).init()
    assert not loaded


def test_a_bad_value_is_refused_though_the_same_setting_was_once_good(tmp_path):
    comp = competition(tmp_path, regression(200), models=[], members={"net": {"model": "mlp", "dropout": 0.1}})
    comp.init()
    with pytest.raises(UserError, match="dropout"):
        comp.train("mlp", name="wild", dropout=1.5)


def small_data(folder):
    frame = regression(150)
    return write(folder, frame[:100], frame[100:].drop(columns="y"))


def test_a_run_on_read_only_data_writes_only_in_the_working_folder(oofstack, tmp_path, monkeypatch):
    def stamps():
        return {path: path.stat().st_mtime_ns for path in (tmp_path / "input").rglob("*")}

    data = small_data(tmp_path / "input/competitions/homes")
    for path in stamps():
        path.chmod(0o555)
    before = stamps()  # the superuser could write all the same
    (tmp_path / "working").mkdir()
    monkeypatch.chdir(tmp_path / "working")
    oofstack("run", data, *OPTIONS)
    assert len(pd.read_csv(tmp_path / "working/homes-oofstack/submission.csv")) == 50
    assert stamps() == before
