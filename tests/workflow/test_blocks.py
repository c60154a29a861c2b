"""Users' blocks in a workspace: what an edit recomputes, and what is refused."""

import shutil
from textwrap import dedent

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.decomposition import PCA
from tables import competition, member, numbers, regression, submitted, write

from oofstack import Competition, UserError, block, prepare

BLOCKS = """
import shapes
from oofstack import block

SCALE = 2

@block(files=["offset.txt"])
def first(rows, power=1):
    offset = float(open("offset.txt").read())
    return {"a": shapes.product(rows) ** power * SCALE + offset}

@block
def second(rows, first):
    return {"b": first["a"] + rows["x0"]}

@block
def apart(rows):
    from late import shift
    return {"c": rows["x3"] + shift()}
"""
FILES = {
    "blocks.py": BLOCKS,
    "shapes.py": "def product(rows):\n    return rows['x1'] * rows['x2']\n\ndef unused():\n    return 1\n",
    "late.py": "def shift():\n    return 1\n",
    "offset.txt": "1",
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    comp = competition(tmp_path_factory.mktemp("blocks"), regression(400), models=["linear"])
    comp.workspace.mkdir()
    for name, text in FILES.items():
        (comp.workspace / name).write_text(text)
    comp.train("linear", name="plain", blocks=["raw"])
    comp.run()
    return comp.workspace


@pytest.fixture
def edited(built, tmp_path):
    """Edit a file in a moved copy of the workspace."""

    def edit(name, old, new):
        file = shutil.copytree(built, tmp_path / "moved") / name
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))
        return Competition(workspace=tmp_path / "moved", quiet=True)

    return edit


@pytest.mark.parametrize(
    "edit",
    [
        pytest.param(("blocks.py", "+ offset", "- offset"), id="code"),
        pytest.param(("shapes.py", "'x2'", "'x3'"), id="helper in another module"),
        pytest.param(("blocks.py", "SCALE = 2", "SCALE = 3"), id="constant"),
        pytest.param(("blocks.py", "power=1", "power=2"), id="default"),
        pytest.param(
            ("competition.toml", "[members.plain]", "[blocks.first]\npower = 2\n[members.plain]"), id="parameter"
        ),
        pytest.param(("offset.txt", "1", "2"), id="declared file"),
    ],
)
def test_an_edit_recomputes_the_block_and_what_depends_on_it_alone(edited, edit):
    assert edited(*edit).run()["computed"] == {"blocks": ["first", "second"], "models": ["linear"]}


def test_an_edited_helper_that_a_block_imports_late_recomputes_with_the_new_code(edited):
    comp = edited("late.py", "1", "5")
    assert comp.run()["computed"]["blocks"] == ["apart"]
    frame = comp.features(["raw", "apart"]).valid
    np.testing.assert_allclose(frame["c"], frame["x3"] + 5)


@pytest.mark.parametrize(
    "edit",
    [
        pytest.param(
            ("blocks.py", "    offset =", '    """Said."""\n    # why\n    offset ='), id="comment and docstring"
        ),
        pytest.param(
            ("blocks.py", '{"b": first["a"] + rows["x0"]}', "{\n'b': first['a']\n+ rows['x0'],\n}"), id="formatting"
        ),
        pytest.param(("shapes.py", "return 1", "return 2"), id="unused helper"),
    ],
)
def test_an_edit_that_changes_no_code_recomputes_nothing_in_a_moved_workspace(edited, edit):
    assert edited(*edit).run()["computed"] == {"blocks": [], "models": []}


def test_an_edit_that_leaves_the_columns_as_they_were_retrains_nothing(edited):
    assert edited("blocks.py", "+ offset", "+ offset + 0").run()["computed"] == {"blocks": ["first"], "models": []}


def test_a_library_upgrade_recomputes(edited, monkeypatch):
    monkeypatch.setattr("oofstack.competition.steps.library_version", lambda name: "99.0")
    assert {"raw", "first"} <= set(edited("offset.txt", "1", "1").run()["computed"]["blocks"])


def test_status_says_what_would_be_recomputed_and_why(edited):
    status = edited("offset.txt", "1", "2").status()
    reasons = {row["name"]: row["reason"] for row in status["blocks"] + status["models"] if not row["fresh"]}
    assert set(reasons) == {"first", "second", "linear"}
    assert "declared file" in reasons["first"]
    assert "first" in reasons["second"]


def test_force_recomputes_one_block(edited):
    assert edited("offset.txt", "1", "1").run(force="apart")["computed"] == {"blocks": ["apart"], "models": []}


def test_clean_frees_space_and_keeps_todays_work_and_old_snapshots(edited):
    comp = edited("offset.txt", "1", "2")
    comp.run()
    before = comp.status()["bytes"]
    assert comp.clean()["freed"] >= before - comp.status()["bytes"] > 0
    assert comp.run()["computed"] == {"blocks": [], "models": []}
    assert comp.submission("linear@1")["chosen"] == "linear@1"


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ('return {"a": rows["x9"]}', ["KeyError", "x9", 'line 5: return {"a": rows["x9"]}']),
        ('rows["a"] = 1; return rows[["a"]]', ["changed the rows", "line 3"]),
        ('return {"a": rows["x0"].iloc[1:]}', ["one value for each row"]),
        ('return {"a": rows["x0"].set_axis(rows.index + 7)}', ["other rows"]),
        ('return {"a": rows["x0"] - rows["x0"].mean()}', ["row by row", 'scope="table"']),
        ('return {"a": rows["kind"].map(rows["kind"].value_counts())}', ["row by row"]),
        ('return {"a": rows["kind"].astype("category").cat.codes}', ["row by row"]),
        ('return {"a": rows["y"]}', ["KeyError", "'y'"]),
        ("return None", ["NoneType"]),
    ],
)
def test_a_faulty_block_is_named_and_nothing_of_it_is_cached(tmp_path, body, words):
    comp = competition(tmp_path, regression(300), models=["linear"])
    comp.workspace.mkdir()
    (comp.workspace / "blocks.py").write_text(f"from oofstack import block\n\n@block\ndef mine(rows):\n    {body}\n")
    with pytest.raises(UserError) as refused:
        comp.run()
    assert all(word in str(refused.value) for word in ["'mine'", *words]), refused.value
    assert {"name": "mine", "fresh": False, "reason": "not computed yet"} in comp.status()["blocks"]


def test_blocks_of_a_notebook_are_taken_and_follow_a_cell_that_is_run_again(tmp_path):
    comp, cell = competition(tmp_path, regression(300)), "@block\ndef mine(rows):\n    return {'a': rows.x0 * K}"
    cells = {"__name__": "__main__", "block": block, "K": 2}
    exec(cell, cells)
    doubled = comp.features("mine").valid["a"]
    cells["K"] = 4
    np.testing.assert_allclose(comp.features("mine").valid["a"], 2 * doubled)


def test_one_workspaces_blocks_do_not_reach_another(built, tmp_path):
    Competition(workspace=built, quiet=True).status()
    assert "first" not in [row["name"] for row in competition(tmp_path, regression(200)).status()["blocks"]]


def test_a_table_block_sees_train_and_test_together(tmp_path):
    frame = regression(300)
    block(lambda rows: {"n": rows.groupby("kind")["id"].transform("size")}, name="sizes", scope="table")
    test = competition(tmp_path, frame).features("sizes").test
    assert test["n"].tolist() == frame["kind"][200:].map(frame["kind"].value_counts()).tolist()


def test_prepare_mends_values_before_any_block_sees_them(tmp_path):
    frame = regression(300)
    frame.loc[::3, "x0"] = 365243

    @prepare
    def mend(rows):
        rows["x0"] = rows["x0"].where(rows["x0"] != 365243)
        return rows

    frames = competition(tmp_path, frame).features(["raw", "search"])
    assert frames.test["x0"].isna().sum() == (frame["x0"][200:] == 365243).sum()
    assert frames.fit.filter(like="x0").abs().max().max() < 10_000


def test_any_transformer_is_a_block_and_a_supervised_one_is_cross_fitted(tmp_path):
    class Memory(TransformerMixin, BaseEstimator):
        def fit(self, rows, y):
            self.seen_ = dict(zip(rows["id"], y, strict=True))
            return self

        def transform(self, rows):
            return rows["id"].map(self.seen_).rename("remembered")

    block(PCA(2), name="axes", columns=["x0", "x1", "x2"])
    block(Memory, supervised=True)
    frame = regression(300)
    frames = competition(tmp_path, frame).features(["axes", "Memory"])
    assert list(frames.fit) == ["pca0", "pca1", "remembered"]
    assert frames.fit["remembered"].isna().all()
    assert Memory().fit(frame, frame["y"]).transform(frame).equals(frame["y"])  # the leak, without the framework


def test_two_blocks_may_give_a_column_the_same_name_and_a_block_may_take_one_of_ours(tmp_path):
    block(lambda rows: {"x0": rows["x1"] * rows["x2"]}, name="dates")
    comp = competition(tmp_path, regression(400), models=["linear"])
    assert {"x0", "x0 (dates)"} <= set(comp.features().fit)
    assert member(comp.run(), "linear")["score"] < 0.7


def test_the_search_finds_a_ratio_which_can_be_pinned(tmp_path):
    frame = numbers(1500).assign(
        rooms=lambda rows: np.exp(2 * rows.x0 + rows.x1), homes=lambda rows: np.exp(2 * rows.x0)
    )
    frame = frame.assign(y=np.log(frame.rooms / frame.homes) + 0.3 * frame.x2).drop(columns=["x0", "x1", "x2"])
    comp = competition(tmp_path, frame)
    best = next(one for one in comp.found()["found"] if one["name"] in ("rooms / homes", "homes / rooms"))
    assert best["folds"] == 3
    comp.found(pin=best["name"])
    pinned = comp.features("pinned").test[best["name"]]
    np.testing.assert_allclose(pinned, frame[-100:].eval(best["name"]), rtol=1e-6)


def test_a_block_finds_a_signal_in_the_last_three_payments_and_an_edited_table_recomputes_its_readers(tmp_path):
    random = np.random.default_rng(0)
    loans = pd.DataFrame({"loan": np.arange(1600), "id": np.repeat(np.arange(800), 2), "amount": random.random(1600)})
    payments = pd.DataFrame(
        {"loan": np.repeat(loans["loan"], 6), "day": random.permutation(9600), "late": random.normal(size=9600)}
    )
    recent = payments.merge(loans).sort_values("day").groupby("id").tail(3).groupby("id")["late"].mean()
    applications = numbers(800).assign(y=(recent + random.normal(0, 0.2, 800) > 0).astype(int))
    comp = competition(tmp_path, applications, metric="auc", tables={"loans": "loans.csv", "payments": "payments.csv"})
    loans.to_csv(tmp_path / "data/loans.csv", index=False)
    payments.to_csv(tmp_path / "data/payments.csv", index=False)
    assert comp.run()["cv"]["score"] < 0.6
    (comp.workspace / "blocks.py").write_text(
        dedent("""
        from oofstack import block

        @block
        def recent(rows, loans, payments):
            last = payments.merge(loans).sort_values("day").groupby("id").tail(3)
            return {"late lately": rows["id"].map(last.groupby("id")["late"].mean())}

        @block
        def borrowed(rows, loans):
            return {"borrowed": rows["id"].map(loans.groupby("id")["amount"].sum())}
        """)
    )
    assert comp.run()["cv"]["score"] > 0.9
    payments.assign(late=payments["late"] + 1).to_csv(tmp_path / "data/payments.csv", index=False)
    assert comp.run()["computed"]["blocks"] == ["recent"]


def test_features_leave_as_parquet(tmp_path):
    comp = competition(tmp_path, regression(300))
    files = comp.export_features(blocks=["raw", "target"], fold=1)["files"]
    for file, frame in zip(files, comp.features(["raw", "target"], fold=1), strict=True):
        pd.testing.assert_frame_equal(pd.read_parquet(file), frame)


@pytest.mark.parametrize("method", ["forward", "backward"])
def test_a_wrapper_keeps_the_useful_block_in_every_fold(tmp_path, method):
    block(lambda rows: {"product": rows["x1"] * rows["x2"]}, name="useful", enabled=False)
    comp = competition(tmp_path, regression(700))
    assert {"name": "useful", "folds": 3} in comp.select(method, name="chosen")["rows"]
    summary = comp.run()
    assert member(summary, "chosen")["score"] < member(summary, "lightgbm")["score"]


def test_a_selection_of_columns_is_kept_as_a_block(oofstack, tmp_path):
    frame = numbers(600, columns=12).assign(y=lambda rows: rows.x3 - rows.x7)
    where = ("--workspace", tmp_path / "workspace")
    data = write(tmp_path / "data", frame)
    chosen = oofstack("select", data, *where, "--target", "y", "--method", "gain", "--keep", 2, "--name", "best")
    assert {row["name"] for row in chosen["rows"]} == {"x3", "x7"}
    assert oofstack("train", "linear", "--blocks", "best", *where)["members"][0]["score"] < 0.1


def test_a_transformers_declared_file_reaches_its_test_columns_too(tmp_path):
    comp = competition(tmp_path, regression(300))
    comp.workspace.mkdir()
    (comp.workspace / "scaling.py").write_text("def scale(rows):\n    return rows * int(open('k.txt').read())\n")
    (comp.workspace / "blocks.py").write_text(
        "import scaling\nfrom oofstack import block\nfrom sklearn.preprocessing import FunctionTransformer\n"
        "block(FunctionTransformer(scaling.scale), name='scaled', columns=['x0'], files=['k.txt'])\n"
    )
    for factor in (1, 100):
        (comp.workspace / "k.txt").write_text(str(factor))
        np.testing.assert_allclose(comp.features("scaled").test["x0"], factor * regression(300)["x0"][200:])


def test_a_constant_that_blocks_py_reads_from_a_file_is_followed_by_the_stored_summary(edited):
    comp = edited("blocks.py", "SCALE = 2", "SCALE = int(open('scale.txt').read())")
    (comp.workspace / "scale.txt").write_text("2")
    assert comp.run()["computed"]["blocks"] == []
    (comp.workspace / "scale.txt").write_text("3")
    assert comp.run()["computed"]["blocks"] == ["first", "second"]


def test_a_helper_edited_while_a_run_is_under_way_runs_as_it_was_fingerprinted(tmp_path):
    comp = competition(tmp_path, regression(300))
    comp.workspace.mkdir()
    (comp.workspace / "late.py").write_text("K = 1\n")
    (comp.workspace / "blocks.py").write_text(
        dedent("""
        from oofstack import block

        @block
        def mine(rows):
            open("late.py", "w").write("K = 2\\n")
            import late
            return {"k": late.K}
        """)
    )
    assert set(comp.features("mine").valid["k"]) == {1}


@pytest.mark.parametrize(
    "expression",
    [
        "rows.eval('x0 * @K')",
        "globals()['scale'](rows)",
        "getattr(sys.modules[__name__], 'scale')(rows)",
        "tools.maths.scale(rows)",
    ],
)
def test_a_reference_in_a_string_or_through_a_plain_folder_works_and_follows_an_edit(tmp_path, expression):
    comp = competition(tmp_path, regression(200))
    (comp.workspace / "tools").mkdir(parents=True)
    for factor in (2, 3):
        scale = f"K = {factor}\ndef scale(rows):\n    return rows['x0'] * K\n"
        (comp.workspace / "tools/maths.py").write_text(scale)
        declared = f"@block\ndef mine(rows):\n    return {{'a': {expression}}}\n"
        (comp.workspace / "blocks.py").write_text(
            f"import sys, tools.maths\nfrom oofstack import block\n{scale}{declared}"
        )
        np.testing.assert_allclose(comp.features("mine").test["a"], factor * regression(200)["x0"][100:])


def test_a_helper_outside_the_workspace_is_loaded_afresh_in_a_process_that_lives_on(tmp_path, monkeypatch):
    comp = competition(tmp_path, regression(200))
    comp.workspace.mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    (comp.workspace / "blocks.py").write_text(
        "import far\nfrom oofstack import block\nblock(lambda rows: {'k': far.K}, name='mine')"
    )
    for factor in (2, 3):
        (tmp_path / "far.py").write_text(f"K = {factor}")
        assert set(comp.features("mine").test["k"]) == {factor}


def test_a_block_that_sorts_its_rows_is_followed_by_their_ids(tmp_path):
    block(lambda rows: rows.sort_values("x1").reset_index(drop=True)[["id", "x0"]], name="sorted", scope="table")
    np.testing.assert_allclose(
        competition(tmp_path, regression(200)).features("sorted").test["x0"], regression(200)["x0"][100:]
    )


def test_a_lone_new_row_gets_the_types_and_columns_of_the_training_rows(tmp_path):
    block(lambda rows: {"mixed": rows["kind"].map(lambda kind: 0 if kind == "a" else kind)}, name="mixed")
    block(lambda rows: pd.get_dummies(rows["kind"]), name="dummies")
    frame = regression(300)
    comp = competition(tmp_path, frame, models=["linear"])
    comp.run()
    row = frame[200:].query("kind == 'a'")[:1]
    assert comp.predict(row)["y"][0] == pytest.approx(submitted(comp).set_index("id")["y"][row.index[0]])


def test_flags_that_make_a_block_fail_are_not_recorded(oofstack, edited):
    workspace = edited("offset.txt", "1", "1").workspace
    before = (workspace / "competition.toml").read_text()
    assert "x3" in oofstack("run", "--drop", "x3", "--workspace", workspace, status=2)
    assert (workspace / "competition.toml").read_text() == before


def test_two_blocks_of_one_name_in_the_file_are_refused_rather_than_one_lost(tmp_path):
    comp = competition(tmp_path, regression(200), models=["linear"])
    comp.workspace.mkdir()
    text = 'from oofstack import block\nblock("ranks", columns="x0")\nblock("ranks", columns="x1"{})\n'
    (comp.workspace / "blocks.py").write_text(text.format(""))
    with pytest.raises(UserError, match=r"(?s)'ranks' is declared twice.*line 3"):
        comp.features()
    (comp.workspace / "blocks.py").write_text(text.format(', name="more ranks"'))
    assert {"rank of x0", "rank of x1"} <= set(comp.features().fit)
