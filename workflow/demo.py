"""A small generated competition: `python -m oofstack.demo FOLDER`.

Will a loan default? The answer hangs on a ratio that no column holds, on categories and on a date, and has gaps.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd


def make_loans(rows: int, seed: int = 0) -> pd.DataFrame:
    random = np.random.default_rng(seed)
    income = np.round(random.lognormal(10.5, 0.9, rows))
    debt = np.round(income * random.lognormal(-1.2, 0.5, rows))
    branch = random.integers(0, 60, rows)
    purpose = random.choice(["car", "home", "study", "travel"], rows)
    applied = pd.Timestamp("2023-01-01") + pd.to_timedelta(random.integers(0, 730, rows), unit="D")
    age = random.integers(19, 75, rows).astype(float)
    risk = 2.2 * np.log(debt / income / 0.3) + np.random.default_rng(0).normal(0, 0.7, 60)[branch] - 0.02 * (age - 45)
    risk += 0.8 * (purpose == "travel") + 0.7 * (applied.day_of_week >= 5) - 1.3
    age[random.random(rows) < 0.08] = np.nan
    columns = {"income": income, "debt": debt, "age": age, "branch": [f"B{number:02}" for number in branch]}
    columns |= {"purpose": purpose, "applied": applied.strftime("%Y-%m-%d"), "noise": random.normal(size=rows).round(3)}
    return pd.DataFrame(
        {"id": np.arange(rows), **columns, "default": (risk + random.logistic(size=rows) > 0).astype(int)}
    )


def write_demo(folder: Path, rows: int = 3000) -> None:
    loans = make_loans(rows * 3 // 2)
    train, test = loans[:rows], loans[rows:]
    folder.mkdir(parents=True, exist_ok=True)
    files = {
        "train": train,
        "test": test.drop(columns="default"),
        "sample_submission": test[["id"]].assign(default=0.5),
    }
    for name, frame in files.items():
        if not (folder / f"{name}.csv").exists():
            frame.to_csv(folder / f"{name}.csv", index=False)


if __name__ == "__main__":
    write_demo(Path(sys.argv[1]))
