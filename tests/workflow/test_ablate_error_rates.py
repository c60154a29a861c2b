import numpy as np
import pandas as pd
import pytest

from oofstack import Competition, block

ROWS, EFFECT = 300, 2.0


@pytest.mark.slow
def test_over_100_tables_a_useless_block_seldom_helps_and_a_gain_of_five_errors_is_found(tmp_path):
    """Both blocks give a column that the baseline cannot see, since it is made of the id."""
    hidden = np.random.default_rng(1000).normal(size=(2, 100 * ROWS))
    block(lambda rows: {"useless": hidden[0][rows["id"]]}, name="useless", enabled=False)
    block(lambda rows: {"useful": hidden[1][rows["id"]]}, name="useful", enabled=False)
    found = {"useless": [], "useful": []}
    for seed in range(100):
        random, ids = np.random.default_rng(seed), seed * ROWS + np.arange(ROWS)
        table = pd.DataFrame({"id": ids, "a": random.normal(size=ROWS), "b": random.normal(size=ROWS)})
        table["y"] = (1.5 * table["a"] + EFFECT * hidden[1][ids] + random.logistic(size=ROWS) > 0).astype(int)
        competition = Competition(table, workspace=tmp_path / str(seed), target="y", id="id", seed=seed, quiet=True)
        for name, rows in found.items():
            rows += competition.ablate(name)["rows"]
    useless, useful = map(pd.DataFrame, found.values())
    false, true = ((rows["verdict"] == "helps").sum() for rows in (useless, useful))
    errors = useful["gain"].mean() / useful["stderr"].mean()
    covered = ((useful["low"] < useful["gain"].mean()) & (useful["gain"].mean() < useful["high"])).sum()
    print(f"useless: helps {false} times; a gain of {errors:.2f} errors: helps {true} times, covered {covered} times")
    assert false <= 9
    assert errors <= 5, "a larger gain would make the test too easy"
    assert true >= 85
    assert covered >= 90
