"""Features that work alone, used together."""

import numpy as np
import pandas as pd
import pytest
from tables import competition, member, regression, submitted

from oofstack import Competition, UserError, block, metric, prepare

FRAME = regression(300)
PLAIN = {"model": "linear", "blocks": ["raw"]}


@pytest.fixture
def comp(tmp_path):
    return competition(tmp_path, FRAME, models=[], members={"plain": PLAIN, "straight": PLAIN | {"knots": 0}})


def test_a_test_only_import_joins_a_rank_blend(comp):
    ours = submitted_by(comp, "plain")
    comp.import_predictions("public", test=ours.assign(y=-100 * ours["y"]))
    comp.blend(["plain"], method="rank", weights={"public": 0.9})
    assert submitted_by(comp, "blend")["y"].corr(ours["y"], method="spearman") < -0.9


def submitted_by(comp, name):
    comp.submission(name)
    return submitted(comp)


def test_a_member_whose_test_predictions_blow_up_is_named(comp):
    ours = submitted_by(comp, "plain")
    oof = FRAME[["id"]][:200].assign(y=comp.oof("plain")["plain"].to_numpy())
    comp.import_predictions("wild", oof, ours.assign(y=1000 * ours["y"]), trust=True)
    assert [warning.split(" have ")[0] for warning in comp.run()["warnings"]] == ["wild's test predictions"]


def test_an_imports_score_follows_an_edit_of_the_metric(tmp_path):
    def declare(scale):
        @metric(higher_is_better=False)
        def own(truth, predicted):
            return scale * np.abs(truth - predicted).mean()

    declare(1)
    comp = competition(tmp_path, FRAME, models=[], members={"plain": PLAIN}, metric="own")
    zeros = FRAME[["id"]].assign(y=0.01 * FRAME["x0"])
    before = comp.import_predictions("mate", zeros[:200], zeros[200:], trust=True)["score"]
    declare(2)
    assert member(comp.run(), "mate")["score"] == pytest.approx(2 * before)


def test_a_linear_stack_on_request_overrides_the_recorded_stacker(comp):
    linear = comp.stack(method="ridge")["cv"]["score"]
    comp.run(ensemble={"stacker": "lightgbm"})
    assert comp.stack()["cv"]["score"] != linear == comp.stack(method="ridge")["cv"]["score"]


def test_members_given_as_keywords_leave_those_trained_since(comp):
    comp.train("linear", name="later", blocks=["raw"], knots=1)
    assert {one["name"] for one in comp.run()["members"]} == {"plain", "straight", "later"}


def test_stored_test_values_do_not_outlast_an_edit_that_reaches_only_the_test_rows(comp, monkeypatch):
    before = submitted_by(comp, "plain")
    monkeypatch.setattr("oofstack.trainer.CHUNK_ROWS", 10)  # as with a large test set, which is predicted late

    @prepare
    def mend(rows):
        return {"x0": rows["x0"].where(rows["id"] < 200, 0.0)}

    assert abs(submitted_by(comp, "plain")["y"].corr(FRAME["x0"][200:].reset_index(drop=True))) < 0.3
    assert before["y"].corr(FRAME["x0"][200:].reset_index(drop=True)) > 0.8


def test_a_block_may_have_the_name_of_one_that_the_default_plan_uses(tmp_path):
    block(lambda rows: {"near": rows["x0"] ** 2}, name="neighbours")
    summary = competition(tmp_path, FRAME).run()
    assert not summary["failed"]
    assert {"neighbours", "built-in neighbours(dimensions=0)"} <= set(summary["computed"]["blocks"])


def test_the_original_may_be_a_frame_beside_frames(tmp_path):
    original = regression(50, seed=3).drop(columns="id")
    comp = Competition(FRAME, original=original, target="y", workspace=tmp_path / "frames", quiet=True)
    assert comp.features().fit["is_original"].sum() == 50


def test_a_text_id_is_not_counted(tmp_path):
    comp = competition(tmp_path, FRAME.assign(id="row " + FRAME["id"].astype(str)))
    assert list(comp.features("counts").fit) == ["count of kind"]


def test_the_search_keeps_a_dates_day_of_the_month_apart_from_the_date(tmp_path):
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(300), "D")
    block("found", name="doubled", features=[["+", "day of when", "day of when"]])
    doubled = competition(tmp_path, FRAME.assign(when=days)).features("doubled").test
    assert doubled.iloc[:, 0].tolist() == (2 * days.day[200:]).tolist()


def test_a_block_can_be_ablated_from_a_member_whose_blocks_were_selected(comp):
    block(lambda rows: {"product": rows["x1"] * rows["x2"]}, name="product")
    comp.select("forward", blocks=["raw", "product"], name="chosen")
    assert comp.ablate("product", model="chosen")["rows"][0]["gain"] > 0.05
    with pytest.raises(UserError, match="--keep"):
        comp.select("forward", keep=1)


def test_an_import_whose_test_predictions_are_on_another_scale_stays_out(comp):
    signal = (FRAME["x0"] + FRAME["x1"] * FRAME["x2"] / 2).to_numpy()
    comp.run()
    assert comp.import_predictions("mate", signal[:200], signal[200:])["doubt"] is None
    assert member(comp.run(), "mate")["weight"] > 0.3
    assert "test predictions" in comp.import_predictions("mate", signal[:200], signal[200:] + 12)["doubt"]
    assert member(comp.run(), "mate")["weight"] == 0


def test_two_kept_ensembles_can_be_compared(comp):
    safe = comp.blend(["plain", "straight"], name="safe", method="mean")["cv"]["score"]
    bold = comp.blend(["plain"], name="bold", method="mean")["cv"]["score"]
    assert comp.ablate(compare=["bold", "safe"])["rows"][0]["gain"] == pytest.approx(safe - bold)


def test_a_member_and_an_ensemble_cannot_share_a_name(comp):
    with pytest.raises(UserError, match="name of a member"):
        comp.blend(name="plain")
    comp.blend(name="final")
    with pytest.raises(UserError, match="name of a kept ensemble"):
        comp.train("linear", name="final")
