"""`--device cuda`. All but the last test run without a GPU."""

import numpy as np
import pytest
import torch
from tables import competition, member, regression

from oofstack import Competition, UserError
from oofstack.competition import worker
from oofstack.models.mlp_inputs import fit_encoding
from oofstack.models.mlp_plan import make_plan
from oofstack.models.mlp_training import train
from oofstack.models.protocol import Examples, Fitting, Matrix


def test_without_a_gpu_the_option_is_a_clear_error_and_is_not_recorded(oofstack, demo_data, tmp_path, monkeypatch):
    monkeypatch.setattr(worker, "has_gpu", lambda: False)
    error = oofstack("run", demo_data, "--workspace", tmp_path, "--metric", "auc", "--device", "cuda", status=2)
    assert "needs a GPU" in error
    assert not (tmp_path / "competition.toml").exists()


def test_a_workspace_that_was_trained_for_a_gpu_predicts_without_one_and_refuses_to_train(tmp_path, monkeypatch):
    """Where they find no GPU, both boosters train on the CPU."""
    monkeypatch.setattr(worker, "has_gpu", lambda: True)
    trained = competition(tmp_path, regression(300), models=["xgboost", "lightgbm"], device="cuda")
    assert not trained.run()["failed"]
    monkeypatch.setattr(worker, "has_gpu", lambda: False)
    moved = Competition(workspace=trained.workspace, quiet=True)
    fresh = regression(200, seed=7)
    assert np.corrcoef(moved.predict(fresh)["y"], fresh["y"])[0, 1] > 0.6
    with pytest.raises(UserError, match="--device cpu"):
        moved.train("xgboost", max_depth=2)


@pytest.mark.parametrize(("objective", "outputs"), [("binary", 1), ("multiclass", 3), ("squared", 1), ("absolute", 1)])
def test_all_of_the_mlps_training_happens_on_its_device(objective, outputs):
    """PyTorch's "meta" device holds no numbers, but like a GPU it refuses to mix its tensors with the CPU's."""
    random = np.random.default_rng(0)
    values = np.column_stack([random.normal(size=64), random.integers(0, 3, 64)]).astype(np.float32)
    matrix = Matrix(values, (0, 3), offset=np.zeros((64, outputs)))
    examples = Examples(matrix, random.integers(0, 2, (64, 1)).astype(float), weights=np.ones(64))
    fitting = Fitting(examples, objective, outputs, {"epochs": 1, "dropout": 0.1}, device="meta")
    weights = next(train(fitting, make_plan(fitting), fit_encoding(matrix)))
    assert {weight.device.type for weight in weights.values()} == {"meta"}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_scores_on_a_gpu_are_near_those_on_the_cpu(tmp_path):
    families = ["mlp", "xgboost", "lightgbm"]
    cpu, cuda = (
        competition(tmp_path / device, regression(5000), models=families, device=device).run()
        for device in ("cpu", "cuda")
    )
    for name in families:
        assert member(cuda, name)["score"] == pytest.approx(member(cpu, name)["score"], rel=0.03)
