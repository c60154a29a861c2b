import csv
import io
import shutil

import numpy as np
import pandas as pd
import pytest
from contest_builders import Folder, ordinary

from oofstack.competition import opening
from oofstack.competition.errors import UserError
from oofstack.competition.layout import match_outputs
from oofstack.competition.metrics import Metric
from oofstack.competition.submission import submission_bytes
from oofstack.competition.truth import Truth

COLOURS = ["red", "green", "blue"] * 4
GRADES = [3, 4, 5] * 4


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


def written(contest, outputs, ids=None):
    answers = contest.metric.answers(contest.truth, np.array(outputs, dtype=float).reshape(len(outputs), -1))
    return submission_bytes(contest.submission(answers, ids)).decode().splitlines()


@pytest.mark.parametrize(
    ("labels", "sample", "task", "metric"),
    [
        ([0, 1] * 6, {"y": 0.5}, "binary", "auc"),
        (["No", "Yes"] * 6, {"y": "No"}, "binary", "accuracy"),
        (COLOURS, {"y": "red"}, "multiclass", "accuracy"),
        (COLOURS, {"y": "red blue"}, "multiclass", "map@2"),
        (COLOURS, {"red": 0.3, "green": 0.3, "blue": 0.3}, "multiclass", "logloss"),
        (GRADES, {"y": 4}, "multiclass", "accuracy"),
        (GRADES, {"y": 4.1}, "regression", "rmse"),
        (np.arange(12) / 3, {"Y": 0}, "regression", "rmse"),
    ],
)
def test_the_sample_implies_the_task_and_the_metric(folder, labels, sample, task, metric):
    contest = ordinary(folder, labels, sample).open()
    assert (contest.settings.target, contest.truth.task, contest.metric.name) == (["y"], task, metric)
    assert {"id", "target", "task", "metric", "scheme"} <= set(contest.inferred)


@pytest.mark.parametrize(
    ("labels", "sample", "settings", "message"),
    [
        ([0, 1] * 6, {"y": 0}, {}, "labels or probabilities.*--metric"),
        ([0, 1] * 6, None, {"target": "yy"}, "Did you mean 'y'"),
        ([0, 1] * 6, None, {"metric": "acuracy"}, "Did you mean 'accuracy'"),
        ([0, 1] * 6, None, {"test": "tests.csv"}, "Did you mean 'test.csv'"),
        ([0, 1] * 6, None, {"positive": "2"}, "no class '2'"),
        ([0, 1] * 6, None, {"secondary": "rmse"}, "Remove it from `secondary`"),
        ([0, 1] * 6, None, {"metric": "ndcg"}, "--query"),
        ([0, 1] * 6, None, {"drop": "y", "target": "y"}, "is in `drop`"),
        ([1] * 12, None, {}, "nothing to learn"),
        (np.arange(30) / 7, None, {"metric": "auc"}, "'auc' is for binary or multiclass"),
        (np.arange(30) - 3, None, {"metric": "rmsle"}, "negative"),
        ([*range(29), "tall"], None, {"metric": "rmse"}, "'tall' is not a number"),
        (COLOURS, {"y": "red"}, {"metric": "rmse"}, "'rmse' is for regression"),
        (COLOURS, {"y": "red"}, {"metric": "logloss"}, "a column per class"),
        (COLOURS, {"y": "red"}, {"metric": "qwk"}, "`classes`"),
        (COLOURS, {"red": 0, "green": 0, "blue": 0}, {"metric": "map@2"}, "needs a column for y"),
    ],
)
def test_mistakes_name_their_remedy(folder, labels, sample, settings, message):
    with pytest.raises(UserError, match=message):
        ordinary(folder, labels, sample).open(**settings)


def test_missing_data_and_duplicate_test_ids_are_refused(folder):
    with pytest.raises(UserError, match="no folder or file"):
        folder.open(data=folder.data / "nowhere")
    with pytest.raises(UserError, match=r"no train\.csv"):
        folder.open()
    with pytest.raises(UserError, match="duplicate ids: '7'"):
        ordinary(folder).write(test={"id": [7, 7, 8], "x": 1}).open()


@pytest.mark.parametrize(("no", "yes"), [("False", "True"), ("-1", "1"), ("No", "Yes"), ("0.0", "1.0"), ("2", "10")])
def test_labels_are_submitted_as_spelt_in_the_samples_order(folder, no, yes):
    contest = ordinary(folder, [yes, no] * 6).open(metric="accuracy")
    assert written(contest, [0.9, 0.2, 0.1]) == ["id,y", f"102,{no}", f"100,{yes}", f"101,{no}"]
    assert f"The positive class is {yes!r}." in contest.notes


def test_the_positive_class_can_be_chosen(folder):
    contest = ordinary(folder, ["bad", "good"] * 6).open(positive="bad")
    assert (contest.truth.classes, contest.truth.codes[:2].tolist()) == (("good", "bad"), [1, 0])


@pytest.mark.parametrize(
    ("labels", "header", "metric", "outputs", "first"),
    [
        (COLOURS, ["y_red", "y_Blue", "y_green"], "logloss", [0.5, 0.125, 0.375], "0.375,0.5,0.125"),
        (COLOURS, ["red", "blue", "green"], "accuracy", [0.5, 0.125, 0.375], "0,1,0"),
        (COLOURS, ["y"], "map@2", [0.5, 0.125, 0.375], "blue red"),
        ([1, 11, 2] * 4, ["Class_11", "Class_2", "Class_1"], "logloss", [0.5, 0.125, 0.375], "0.375,0.125,0.5"),
        (["a", "b"] * 6, ["b", "a"], "logloss", [0.75], "0.75,0.25"),
        (GRADES, ["y"], "qwk", [1.8], "5"),
    ],
)
def test_each_shape_of_submission_is_matched_by_class_name(folder, labels, header, metric, outputs, first):
    contest = ordinary(folder, labels, dict.fromkeys(header, 0.5)).open(metric=metric)
    assert written(contest, [outputs] * 3)[:2] == [",".join(["id", *header]), f"102,{first}"]


def test_outputs_are_found_among_anothers_columns():
    binary = Truth("binary", np.zeros((1, 1)), ("Churn",), ("No", "Yes"))
    assert match_outputs(["id", "churn"], binary) == ["churn"]
    assert match_outputs(["id", "p_Yes", "p_No"], binary) == ["p_Yes"]
    assert match_outputs(["id", "guess"], binary) is None


def test_ordinal_words_follow_the_given_order(folder):
    contest = ordinary(folder, ["low", "high", "mid"] * 4, {"y": "low"}).open(classes=["low", "mid", "high"])
    assert (contest.truth.task, contest.truth.codes[:3].tolist()) == ("ordinal", [0, 2, 1])


def test_several_targets_follow_the_samples_columns(folder):
    ordinary(folder, sample={"b": 0.5, "A": 0.5}).write(
        train={"id": range(12), "x": 1, "a": [0, 1] * 6, "b": [0, 0, 1] * 4}
    )
    assert written(folder.open(target=["a", "b"]), [[0.25, 0.5]] * 3)[:2] == ["id,b,A", "102,0.5,0.25"]


@pytest.mark.parametrize(
    "ids", [["007", "07", "7"], [str(2**53 + row) for row in range(3)], [f"{2**70}{row}" for row in range(3)]]
)
def test_ids_pass_through_as_text_and_stay_apart(folder, ids):
    contest = ordinary(folder).write(test={"id": ids, "x": 1}, sample_submission={"ID": ids[::-1], "y": 0.5}).open()
    assert written(contest, [0.25, 0.5, 0.75]) == ["ID,y", f"{ids[2]},0.75", f"{ids[1]},0.5", f"{ids[0]},0.25"]
    assert contest.test_ids.tolist() == ids
    assert folder.store.get(contest.test)["id"].nunique() == 3


@pytest.mark.parametrize("name", ["sampleSubmission", "gender_submission"])
def test_a_stale_sample_under_another_name_gives_way_to_the_test_ids(folder, name):
    ordinary(folder).data.joinpath("sample_submission.csv").unlink()
    contest = folder.write(**{name: {"id": [100, 55], "Y": 0.5}}).open()
    assert written(contest, [0.25, 0.5, 0.75]) == ["id,Y", "100,0.25", "101,0.5", "102,0.75"]
    assert any("other ids" in note for note in contest.notes)


def test_untidy_training_files_keep_only_what_test_has(folder):
    train = {"x": range(8), "leak": range(8), "w": range(1, 9), "y": [0, 1, None, 1, 0, 1, 0, 1]}
    contest = ordinary(folder).write(train=train).open(weight="w")
    assert (contest.kinds, contest.id_column) == ({"x": "number"}, None)
    assert contest.train_ids.tolist() == list("0134567")
    assert contest.truth.weights.tolist() == [1, 2, 4, 5, 6, 7, 8]
    assert "1 rows of train.csv have no target" in contest.notes[1]
    assert "leak" in contest.notes[2]
    assert written(contest, [0.25, 0.5, 0.75])[1] == "102,0.75"


def test_a_test_file_with_no_id_is_matched_to_the_sample_by_position(folder):
    contest = ordinary(folder).write(train={"x": range(12), "y": [0, 1] * 6}, test={"x": [5, 6, 7]}).open()
    assert written(contest, [0.25, 0.5, 0.75]) == ["id,y", "102,0.25", "100,0.5", "101,0.75"]


def test_with_no_sample_the_submission_is_id_and_target(folder):
    ordinary(folder).data.joinpath("sample_submission.csv").unlink()
    assert written(folder.open(), [0.25, 0.5, 0.75])[:2] == ["id,y", "100,0.25"]


def test_a_timestamp_id_is_a_feature_too(folder):
    hours = pd.date_range("2024-01-01", periods=15, freq="h")
    folder.write(train={"at": hours[3:], "y": np.arange(12) / 2}, test={"at": hours[:3]})
    contest = folder.write(sample_submission={"at": hours[:3].strftime("%Y-%m-%dT%H:%M"), "y": 0}).open()
    assert (contest.id_column, contest.kinds) == ("at", {"at": "date"})
    assert written(contest, [1, 2, 3])[2] == "2024-01-01T01:00,2"


def test_a_metric_may_read_a_column_that_test_lacks(folder):
    own = Metric("cost", lambda truth, values: 0.0, "number", ("regression",), columns=("stake",))
    ordinary(folder).write(train={"id": range(6), "x": 1, "stake": range(6, 12), "y": np.arange(6) / 2})
    assert folder.open(metric="cost", metrics={"cost": own}).truth.columns["stake"].tolist() == list(range(6, 12))


@pytest.mark.parametrize(
    ("answers", "message"), [([[0.1], [np.nan], [0.2]], "1 rows are not finite"), ([[0.1]], "shape")]
)
def test_a_submission_is_checked(folder, answers, message):
    with pytest.raises(UserError, match=message):
        ordinary(folder).open().submission(np.array(answers))


@pytest.mark.parametrize("seed", range(5))
def test_random_submissions_read_back_exactly(seed):
    random = np.random.default_rng(seed)
    ids = ["".join(random.choice(list('a0,"\n é'), 5)) for _ in range(40)]
    frame = pd.DataFrame({"the, id": ids, "y": random.normal(size=40) * 10.0 ** random.integers(-30, 30, 40)})
    header, *rows = csv.reader(io.StringIO(submission_bytes(frame).decode()))
    assert (header, [[name, float(value)] for name, value in rows]) == (list(frame), frame.to_numpy().tolist())


def test_new_rows_take_the_stored_types_one_row_at_a_time(folder):
    test = pd.DataFrame({"id": [8, 9], "day": ["01/02/2024", "25/02/2024"], "size": ["1", "2.5"], "code": ["1", "b"]})
    train = pd.concat([test] * 3).assign(id=range(6), y=np.arange(6) / 2)
    contest = folder.write(train=train, test=test).open()
    stored = folder.store.get(contest.test)
    pd.testing.assert_frame_equal(contest.read_rows(folder.data / "test.csv")[0], stored)
    rows, ids = contest.read_rows(test.iloc[:1, ::-1].assign(y=7))
    pd.testing.assert_frame_equal(rows, stored.iloc[:1])
    assert written(contest, [4], ids) == ["id,y", "8,4"]
    rows, ids = contest.read_rows(test.drop(columns="id").assign(code="a"))
    assert (list(rows["code"].cat.categories), ids.tolist()) == (["1", "b", "a"], ["0", "1"])
    with pytest.raises(UserError, match=r"missing.*'size'"):
        contest.read_rows(test.drop(columns="size"))


def test_files_are_parsed_again_only_when_they_or_their_settings_change(folder, monkeypatch):
    first, calls, parse = ordinary(folder).open(), [], opening.read_sheets
    monkeypatch.setattr(opening, "read_sheets", lambda *arguments: calls.append(1) or parse(*arguments))
    folder.store.keep_only(first.store_keys, first.refs)
    assert folder.open(models="linear", budget=9).settings.budget == 9
    assert not calls
    assert folder.open(seed=1).rows_key == first.rows_key
    assert ordinary(folder, [1, 0] * 6).open().rows_key != first.rows_key
    assert len(calls) == 2


def test_a_damaged_stored_table_is_rebuilt(folder):
    folder.store.path(ordinary(folder).open().train).write_bytes(b"damaged")
    assert folder.rows()["id"].tolist() == list(range(12))


def test_a_moved_workspace_opens_without_its_data(folder, tmp_path):
    before = ordinary(folder).write(shops={"x": [1.5], "town": ["Ayr"]}, unread={"a": [1], "b": [2]}).open()
    shops = before.table("shops")
    with pytest.raises(UserError):
        folder.open(metric="rmsl")
    folder.store.keep_only(before.store_keys, before.refs)
    shutil.rmtree(folder.data)
    folder.workspace = folder.workspace.rename(tmp_path / "moved")
    after = folder.open()
    assert (after.train, after.plan.key, after.table("shops")) == (before.train, before.plan.key, shops)
    assert written(after, [0.25, 0.5, 0.75])[1] == "102,0.75"
    with pytest.raises(UserError, match="never read"):
        after.table("unread")
    with pytest.raises(UserError, match="change of folds needs the data"):
        folder.open(folds=3)


def test_a_workspace_made_from_dataframes_opens_without_them(folder):
    frames = {"train": pd.DataFrame({"x": range(6), "target": [True, False] * 3}), "shops": pd.DataFrame({"x": [4]})}
    before, after = folder.open(frames), folder.open(data=None)
    assert (after.train, after.truth.classes) == (before.train, ("False", "True"))
    assert folder.store.get(after.table("shops"))["x"].tolist() == [4]


def test_another_competition_is_refused_but_moved_data_is_not(folder, tmp_path):
    train = ordinary(folder).open().train
    other = Folder(tmp_path / "other").write(train={"a": range(6), "target": range(6)})
    with pytest.raises(UserError, match="another competition"):
        folder.open(data=other.data)
    assert folder.open(data=folder.data.rename(tmp_path / "moved")).train == train


def test_a_side_table_follows_its_file_and_joins_by_key(folder):
    ordinary(folder).write(train={"id": range(6), "x": ["a", "1"] * 3, "y": [0, 1] * 3})
    for seats in (50, 60):
        (folder.workspace / "own").mkdir(parents=True, exist_ok=True)
        (folder.workspace / "own/planes.csv").write_text(f"X,seats\n1,{seats}\n")
        contest = folder.open(tables={"planes": "own/planes.csv"})
        assert folder.rows().merge(folder.store.get(contest.table("planes")))["seats"].tolist() == [seats] * 3
    assert folder.workspace / "own/planes.csv" in contest.files


def test_labels_in_one_file_features_in_another_and_a_column_per_month(folder):
    sales = {"parcel": [1, 2, 3, 4, 5, 1], "error": np.arange(6) / 9, "sold": pd.date_range("2016-09-28", periods=6)}
    folder.write(
        train_2016=sales,
        properties={"parcel": [7, 5, 4, 3, 2, 1], "rooms": [70, 50, 40, 30, 20, 10]},
        sample_submission={"Parcel": [7, 1], "201610": 0, "201711": 0},
    )
    contest = folder.open(metric="mae")
    assert (contest.settings.target, contest.settings.period) == (["error"], "sold")
    assert folder.store.get(contest.train)["rooms"].tolist() == [10, 20, 30, 40, 50, 10]
    test = folder.store.get(contest.test)
    assert test["rooms"].tolist() == [70, 70, 10, 10]
    assert test["sold"].tolist() == [pd.Timestamp(2016, 10, 15), pd.Timestamp(2017, 11, 15)] * 2
    wide = ["Parcel,201610,201711", "7,1,2", "1,3,4"]
    assert written(contest, [1, 2, 3, 4]) == wide
    rows, ids = contest.read_rows(folder.data / "sample_submission.csv")
    pd.testing.assert_frame_equal(rows, test)
    assert written(contest, [1, 2, 3, 4], ids) == wide
    rows, ids = contest.read_rows(pd.DataFrame({"parcel": [2], "sold": ["2018-03-04"]}))
    assert (rows["rooms"].tolist(), written(contest, [5], ids)) == ([20], ["Parcel,error", "2,5"])


def with_original(folder, **settings):
    """Its first row copies a training row, and its last has a label that the competition lacks."""
    folder.write(
        train={"id": range(10), "x": range(10), "shop": list("abcde") * 2, "new": 1, "y": [0, 1] * 5},
        test={"id": [10], "x": [3], "shop": ["a"], "new": 1},
        source={
            "Y": ["No", "Yes", "No", "Yes", "Maybe"],
            "Shop": list("aaqqq"),
            "X": [0.0, 0.25, -5, 50, 1],
            "spare": 0,
        },
    )
    return folder.open(original="source.csv", **settings)


def test_original_rows_are_aligned_flagged_and_only_fitted_on(folder):
    contest = with_original(folder)
    rows = folder.store.get(contest.train)
    assert (contest.extra_rows, contest.truth.codes[10:].tolist(), contest.truth.weights) == (3, [1, 0, 1], None)
    assert rows[10:][["x", "shop", "is_original"]].to_numpy().tolist() == [[0.25, "a", 1], [-5, "q", 1], [50, "q", 1]]
    assert rows["new"].isna().sum() == 3
    assert all(fold.fit[-3:].tolist() == [10, 11, 12] and fold.valid.max() < 10 for fold in contest.plan.folds)
    assert len(contest.train_ids) == 13
    assert contest.rows_key == folder.open().rows_key
    pd.testing.assert_frame_equal(contest.read_rows(folder.data / "test.csv")[0], folder.store.get(contest.test))
    assert list(folder.store.get(contest.original)) == list(contest.kinds) == list(rows)


def test_which_original_rows_are_kept_says_nothing_of_the_training_labels(folder):
    random = np.random.default_rng(0)
    train, source = (pd.DataFrame({"x": np.arange(rows) / 2, "y": random.integers(0, 2, rows)}) for rows in (40, 60))
    contest = folder.open({"train": train, "source": source}, original="source", target="y")
    assert folder.store.get(contest.original)["x"].tolist() == source["x"][40:].tolist()
    # The control: leaving out only whole copies keeps twins, each with the opposite of a validated label.
    twins = source[~source.apply(tuple, axis=1).isin(train.apply(tuple, axis=1))].merge(train, on="x")
    assert len(twins) > 10
    assert (twins["y_x"] != twins["y_y"]).all()


def test_a_frame_is_read_again_when_a_column_is_made_categorical(folder):
    train = pd.DataFrame({"x": np.arange(40) % 7, "y": np.arange(40) % 2})
    frames = (train, train.astype({"x": "category"}))
    assert [folder.open({"train": frame}, target="y").kinds["x"] for frame in frames] == ["number", "category"]


def test_original_rows_follow_groups_and_time(folder):
    grouped = with_original(folder, group="shop")
    assert [10 in fold.fit for fold in grouped.plan.folds] == [0 not in fold.valid for fold in grouped.plan.folds]
    assert folder.store.get(grouped.original)["x"].tolist() == [-5, 50]
    timed = with_original(folder, time="x")
    assert all(11 in fold.fit and 12 not in fold.fit for fold in timed.plan.folds)
    assert folder.store.get(timed.original)["x"].tolist() == [0.25, -5]


def test_original_as_statistics_adds_no_rows(folder):
    contest = with_original(folder, original_use="statistics")
    assert (contest.extra_rows, contest.plan.rows, len(contest.truth), len(contest.original_truth)) == (0, 10, 10, 3)
    assert contest.plan.key == folder.open().plan.key
    assert with_original(folder, original_use="rows").original is None


def test_a_test_file_that_pandas_has_read_gives_the_stored_rows(folder):
    rows = "id,alley,paved,zone{}\n1,NA,true,1.0{}\n2,gravel,FALSE,2.0{}\n"
    folder.write(train=rows.format(",y", ",1.5", ",2"), test=rows.format("", "", ""))
    contest = folder.open(folds=2, columns={"zone": "category"})
    rows, _ = contest.read_rows(pd.read_csv(folder.data / "test.csv"))
    assert rows.to_numpy().tolist() == [[1, "NA", "True", "1"], [2, "gravel", "False", "2"]]
    pd.testing.assert_frame_equal(rows, folder.store.get(contest.test))


def test_columns_that_name_a_row_only_together_are_all_submitted(folder):
    keys = {"shop": [1, 1, 2], "item": ["a", "b", "a"]}
    train = pd.concat([pd.DataFrame(keys)] * 2).assign(y=np.arange(6) / 2)
    contest = folder.write(train=train, test=keys, sample_submission={**keys, "y": 0}).open()
    assert written(contest, [4, 5, 6]) == ["shop,item,y", "1,a,4", "1,b,5", "2,a,6"]


def test_a_setting_may_name_a_dataframe_in_place_of_a_file(folder):
    train = pd.DataFrame({"x": range(6), "target": np.arange(6) / 2})
    contest = folder.open({"train": train, "source": train + 10}, original="source")
    assert (contest.extra_rows, contest.table_names) == (6, [])


def test_labels_that_pandas_saved_as_floats_are_submitted_as_the_sample_spells_them(folder):
    contest = ordinary(folder, labels=[0, 1] * 6 + [None], sample={"y": 0}).open(metric="accuracy")
    assert written(contest, [1, 0, 1])[1:] == ["102,1", "100,1", "101,0"]


def test_a_row_of_totals_is_refused(folder):
    with pytest.raises(UserError, match="row of totals"):
        folder.write(train="id,x,y\n1,2,0\n2,3,1\n3,5,1\nTotal,10,2\n").open(target="y")


def test_levels_spelt_otherwise_in_the_test_rows_are_noted(folder):
    folder.write(
        train={"id": range(60), "sex": ["m", "f"] * 30, "y": range(60)}, test={"id": [70, 71], "sex": ["M", "F"]}
    )
    assert any("'sex'" in note and "never occur" in note for note in folder.open().notes)


def test_files_one_folder_down_are_found(folder):
    ordinary(folder).data.rename(folder.data.with_name("inner"))
    folder.data.mkdir()
    folder.data.with_name("inner").rename(folder.data / "inner")
    assert len(folder.open(metric="auc").truth) == 12
