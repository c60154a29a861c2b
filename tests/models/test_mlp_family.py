import numpy as np
import pytest
import torch
from family_examples import examples_of, fit_predict, fitting_of, matrix_of, rmse

from oofstack.models.mlp import MLP
from oofstack.models.mlp_inputs import fit_encoding
from oofstack.models.mlp_optimiser import orthogonalise
from oofstack.models.mlp_plan import make_plan
from oofstack.models.protocol import Examples, Fitting, Matrix

QUICK = {"epochs": 12, "networks": 2, "width": 32}


def random_table(rows=1500, columns=3):
    return np.random.default_rng(0).normal(size=(rows, columns))


@pytest.mark.parametrize("precision", ["float32", "auto"])
def test_it_learns_an_interaction_and_a_ripple_and_stays_centred(precision):
    values = random_table(2500)
    labels = np.column_stack([values[:, 0] * values[:, 1], np.sin(6 * values[:, 2])])
    settings = QUICK | {"precision": precision}
    predicted = fit_predict(MLP(), values[:2000], labels[:2000], on=values[2000:], settings=settings)
    assert rmse(predicted, labels[2000:]) < 0.25
    np.testing.assert_allclose(predicted.mean(axis=0), labels[2000:].mean(axis=0), atol=0.04)


def test_the_absolute_loss_finds_the_median():
    values = random_table()
    labels = np.random.default_rng(1).exponential(size=1500)
    assert fit_predict(MLP(), values, labels, "absolute", settings=QUICK).mean() == pytest.approx(np.log(2), abs=0.12)


def test_a_wild_row_gets_a_tame_prediction():
    values = random_table()
    predicted = fit_predict(MLP(), values, values[:, 0], on=[[1e30, -1e30, np.nan]], settings=QUICK)
    assert 1 < predicted.item() < 6


def test_a_pilot_on_noise_stops_early():
    values, labels = random_table(2000), np.random.default_rng(1).normal(size=2000)
    watch = examples_of(values[500:], labels[500:])
    curve = MLP().fit(fitting_of(values[:500], labels[:500], watch=watch, settings={"networks": 1}))["curve"]
    assert curve.argmin() < 3
    assert len(curve) < 10


def test_the_seed_matters_and_the_global_generator_is_left_alone():
    values, before = random_table(65), torch.get_rng_state()
    settings = {"epochs": 1, "batch_size": 64, "dropout": 0.2}  # one row is left over
    first, second = (fit_predict(MLP(), values, values[:, 0], seed=seed, settings=settings) for seed in (1, 2))
    assert rmse(first, second) > 1e-3
    assert torch.equal(before, torch.get_rng_state())


def test_the_last_hidden_layer_makes_an_interaction_linear():
    values = random_table()
    labels = values[:, 0] * values[:, 1]
    units = MLP().represent(MLP().fit(fitting_of(values, labels, settings=QUICK)), matrix_of(values), 1)
    assert units.values.shape == (1500, 32)
    assert units.levels == (0,) * 32
    design = np.column_stack([units.values, np.ones(1500)])
    assert rmse(design @ np.linalg.lstsq(design, labels, rcond=None)[0], labels) < 0.25


def plan_for(rows, columns, outputs=1, **settings):
    values, labels = (np.broadcast_to(np.float32(0), (rows, count)) for count in (columns, 1))
    return make_plan(Fitting(Examples(Matrix(values, (0,) * columns), labels), "multiclass", outputs, settings))


def test_effort_buys_training_and_given_epochs_stand():
    work = [plan.epochs * plan.networks * plan.width for plan in (plan_for(30_000, 20, effort=e) for e in (0.2, 1, 5))]
    assert 2 * work[0] < work[1] < work[2] / 2
    assert plan_for(30_000, 20, effort=5, epochs=3).epochs == 3
    assert not MLP().staged({"epochs": 3})


def test_huge_tables_get_a_bounded_plan():
    assert plan_for(10_000_000, 20).epochs == 1
    assert plan_for(50_000, 5_000).numeric_embedding == 0
    assert plan_for(50_000, 5_000).epochs == 3
    assert plan_for(100_000, 20, outputs=100).epochs < plan_for(100_000, 20, outputs=3).epochs
    assert fit_encoding(matrix_of(np.zeros((5, 2)), (1_000_000, 7)))["kept"].sum() <= 30_000


def test_orthogonalising_evens_out_singular_values():
    matrices = torch.randn(2, 40, 10, generator=torch.Generator().manual_seed(0)) * torch.linspace(0.2, 1, 10)
    values = torch.linalg.svdvals(orthogonalise(matrices, torch.float32))
    assert 0.6 < values.min() <= values.max() < 1.25
