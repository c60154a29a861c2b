"""The whole run's score can be believed."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import root_mean_squared_error
from tables import competition, regression, submitted


def noise(seed, rows=1200):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 40))).add_prefix("x")
    levels = {f"c{size}": [f"v{code}" for code in random.integers(0, size, rows)] for size in (5, 40, 150, 400)}
    return frame.assign(**levels, y=random.integers(0, 2, rows))


@pytest.mark.slow
def test_the_default_run_reports_chance_on_a_noise_target(tmp_path):
    scores = [
        competition(tmp_path / str(seed), noise(seed), metric="auc", models=None, folds=5, test_rows=0).run()["cv"][
            "score"
        ]
        for seed in range(10)
    ]
    print(f"mean AUC {np.mean(scores):.4f}")
    assert 0.47 <= np.mean(scores) <= 0.52


@pytest.mark.slow
def test_the_score_is_no_better_than_that_on_fresh_rows_with_or_without_tuning(tmp_path):
    flattery = {"plain": [], "tuned": []}
    for seed in range(20):
        frame = regression(5500, seed=100 + 2 * seed, noise=1.0)
        comp = competition(tmp_path / str(seed), frame, test_rows=5000, models=None, folds=5, seed=seed)
        for name in ("plain", "tuned"):
            if name == "tuned":
                comp.tune("lightgbm", trials=8, pace=4.0)
            estimate = comp.run()["cv"]["score"]
            flattery[name].append(root_mean_squared_error(frame["y"][500:], submitted(comp)["y"]) - estimate)
    for name in ("plain", "tuned"):
        mean, stderr = np.mean(flattery[name]), np.std(flattery[name], ddof=1) / np.sqrt(20)
        print(f"{name}: fresh RMSE less cv.score is {mean:.4f}, with a standard error of {stderr:.4f}")
        assert mean <= 2 * stderr
