import numpy as np
import pandas as pd
import pytest

from oofstack import Competition
from oofstack.competition.errors import UserError
from oofstack.stages.explain import MOST_EXPLAINED

RAW = {"blocks": ["raw"]}
MEMBERS = {"linear": RAW, "lightgbm-extra": RAW | {"parent": "linear"}}


def make(folder, task, **settings):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(500, 18)), columns=[f"x{number}" for number in range(18)])
    frame = frame.assign(id=[f"{number:03}" for number in range(500)], town=random.choice(["Ayr", "Bath"], 500))
    frame.loc[[7, 8, 9], "town"], frame.loc[450, "town"] = "Crail", "Deal"
    frame.loc[[7, 450], "x0"] = 2.5
    signal = 3 * frame.x0 + frame.x1 + random.normal(size=500)
    frame["y"] = {"binary": signal > 0, "regression": 50 + 10 * signal, "multiclass": np.digitize(signal, [-2, 2])}[
        task
    ]
    settings = {"models": ["linear", "lightgbm"], "members": MEMBERS, "folds": 3, "task": task} | settings
    return Competition(
        frame[:400], test=frame[400:].drop(columns="y"), workspace=folder, target="y", id="id", quiet=True, **settings
    )


def total(result, member):
    return sum(row[f"by {member}"] or 0 for row in result["features"])


def predictions(result):
    return {row["member"]: row["prediction"] for row in result["members"]}


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_a_training_rows_features_add_up_to_its_out_of_fold_prediction(tmp_path, task):
    comp = make(tmp_path, task)
    result = comp.explain("007")
    oof = comp.oof().loc["007"].to_dict()
    assert predictions(result) == pytest.approx(oof)
    explained = {member: predicted for member, predicted in oof.items() if f"by {member}" in result["features"][0]}
    assert len(explained) == MOST_EXPLAINED
    for member, predicted in explained.items():
        margin = np.log(predicted / (1 - predicted)) if task == "binary" else predicted
        assert total(result, member) == pytest.approx(margin, abs=1e-3)
    assert (result["features"][0]["feature"], result["features"][0]["value"]) == ("x0", 2.5)
    assert result["levels"] == [{"column": "town", "level": "Crail", "training_rows": 3, "rare": True}]


def test_a_test_row_is_explained_by_what_was_submitted(tmp_path):
    comp = make(tmp_path, "regression")
    comp.run()
    comp.submission("lightgbm")
    submitted = pd.read_csv(tmp_path / "submission.csv").set_index("id").y[450]
    result = comp.explain("450")
    assert predictions(result) == pytest.approx({"lightgbm": submitted})
    assert total(result, "lightgbm") == pytest.approx(submitted)
    assert result["levels"][0]["training_rows"] == 0
    assert "town = Deal" in str(result)


def test_several_classes_are_explained_for_the_likeliest(tmp_path):
    result = make(tmp_path, "multiclass", models=["linear"], members={"linear": RAW}).explain("007")
    assert predictions(result) == {"linear": "2"}
    assert result["features"][0]["feature"] == "x0"
    assert result["features"][0]["by linear"] > 0


def test_a_row_that_no_fold_validates_is_not_predicted_and_an_unknown_id_is_named(tmp_path):
    comp = make(tmp_path, "regression", models=["linear"], members={"linear": RAW}, time="x0")
    never = comp.oof()["linear"].reindex([f"{number:03}" for number in range(400)]).isna().idxmax()
    result = comp.explain(never)
    assert (result["members"], result["features"]) == ([], [])
    assert "No fold validates it" in result["notes"][0]
    with pytest.raises(UserError, match="'7'"):
        comp.explain(7)


def test_an_id_in_both_files_can_be_told_apart(tmp_path):
    frame = pd.DataFrame({"a": np.arange(40.0) % 7, "y": np.arange(40.0) / 3})
    settings = {"models": ["linear"], "members": {"linear": RAW}, "folds": 2, "target": "y", "quiet": True}
    comp = Competition(frame, test=frame[["a"]], workspace=tmp_path, **settings)
    assert (comp.explain(3)["rows"], comp.explain("test:3")["rows"]) == ("train", "test")
    assert "test:3" in comp.explain(3)["notes"][-1]
