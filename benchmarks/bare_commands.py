"""Each command as the bare library calls that it needs, for the two LightGBM members of interfaces.py."""

import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from joblib import cpu_count
from scipy.optimize import nnls
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, cross_val_predict

ROUNDS = 100
SETTINGS = {"learning_rate": 0.1, "feature_fraction": 0.5, "bagging_fraction": 0.8, "bagging_freq": 1}
LEAVES = {"small": 7, "large": 31}
FOLDS = KFold(5, shuffle=True, random_state=0)


@dataclass
class Script:
    """Each method reads what earlier ones wrote to `folder`."""

    data: Path
    folder: Path

    def read(self, name: str) -> pd.DataFrame:
        frame = pd.read_csv(self.data / f"{name}.csv", engine="pyarrow")
        frame[["day", "other day"]] = frame[["day", "other day"]].apply(pd.to_datetime)
        return frame.astype(dict.fromkeys(frame.filter(regex=r"^k\d"), "category"))

    def stored(self, name: str) -> pd.DataFrame:
        return pd.read_feather(self.folder / name)

    def boosters(self, rows: pd.DataFrame, leaves: int, share: float = 1) -> tuple[list[lightgbm.Booster], np.ndarray]:
        labels = self.labels
        classes = labels.max() + 1
        task = {"objective": "binary"} if classes == 2 else {"objective": "multiclass", "num_class": classes}
        params, oof = SETTINGS | task | {"num_leaves": leaves, "num_threads": 1, "verbosity": -1}, {}

        def fit(split: tuple[np.ndarray, np.ndarray]) -> lightgbm.Booster:
            seen, held = split[0][: int(share * len(split[0]))], split[1]
            booster = lightgbm.train(params, lightgbm.Dataset(rows.iloc[seen], labels[seen]), ROUNDS)
            oof[held[0]] = pd.DataFrame(booster.predict(rows.iloc[held], num_threads=1), held)
            return booster

        with ThreadPoolExecutor(cpu_count()) as pool:
            fitted = list(pool.map(fit, FOLDS.split(rows)))
        values = pd.concat(oof.values()).sort_index().to_numpy()
        log_loss(labels, values)
        return fitted, values

    @property
    def labels(self) -> np.ndarray:
        return pd.read_feather(self.folder / "train", columns=["target"])["target"].to_numpy()

    def features(self, name: str = "train") -> pd.DataFrame:
        return self.stored(name).filter(regex=r"^[xk]\d")

    def members(self, part: str) -> np.ndarray:
        return np.stack([np.load(self.folder / f"{name}-{part}.npy") for name in LEAVES])

    def saved(self) -> list[lightgbm.Booster]:
        return [lightgbm.Booster(model_file=file) for file in self.folder.glob("*.model")]

    def init(self) -> None:
        for name in ("train", "test"):
            self.read(name).to_feather(self.folder / name, compression="uncompressed")

    def train(self) -> None:
        rows, test = self.features(), self.features("test")
        for name, leaves in LEAVES.items():
            fitted, oof = self.boosters(rows, leaves)
            np.save(self.folder / f"{name}-oof", oof)
            answers = np.mean([one.predict(test) for one in fitted], axis=0)
            np.save(self.folder / f"{name}-test", answers.reshape(len(test), -1))
            for number, one in enumerate(fitted):
                one.save_model(self.folder / f"{name}-{number}.model")

    def blend(self) -> None:
        oof, labels = self.members("oof"), self.labels
        wanted = labels[:, None] if oof.shape[2] == 1 else np.eye(oof.shape[2])[labels]
        for fit, valid in FOLDS.split(labels):
            weights = nnls(oof[:, fit].reshape(len(oof), -1).T, wanted[fit].ravel())[0]
            log_loss(labels[valid], np.tensordot(weights / weights.sum(), oof[:, valid], 1), labels=np.unique(labels))

    def diagnose(self) -> None:
        self.blend()
        errors = self.members("oof")[:, :, 0] - self.labels
        np.corrcoef(errors)
        pd.DataFrame(errors.T**2).groupby(
            pd.qcut(errors.mean(axis=0), 20, duplicates="drop"), observed=True
        ).mean().corr()

    def stack(self) -> None:
        margins, labels = np.log(np.hstack(self.members("oof"))), self.labels
        log_loss(labels, cross_val_predict(LogisticRegression(), margins, labels, cv=FOLDS, method="predict_proba"))
        LogisticRegression().fit(margins, labels)

    def submission(self) -> None:
        self.blend()
        pd.DataFrame(self.members("test").mean(axis=0)).to_csv(self.folder / "submission.csv")

    def predict(self) -> None:
        rows = self.read("test").filter(regex=r"^[xk]\d")
        pd.DataFrame(np.mean([one.predict(rows) for one in self.saved()], axis=0)).to_csv(self.folder / "new.csv")

    def explain(self) -> None:
        for one in self.saved():
            one.predict(self.features()[:1], pred_contrib=True)

    def export(self) -> None:
        for part in ("oof", "test"):
            for name, values in zip(LEAVES, self.members(part), strict=True):
                pd.DataFrame(values).to_csv(self.folder / f"{name}-{part}.csv")

    def ablate(self) -> None:
        self.boosters(self.features().drop(columns="x0"), LEAVES["small"])

    def tune(self) -> None:
        for leaves in (4, 12):
            for one in self.boosters(self.features(), leaves)[0]:
                one.model_to_string()

    def select(self) -> None:
        rows = self.features()
        gains = sum(one.feature_importance("gain") for one in self.boosters(rows, LEAVES["large"])[0])
        self.boosters(rows.loc[:, gains >= np.median(gains)], LEAVES["large"])

    def report(self) -> None:
        """Learning curves by rows, in one fold of five."""
        for leaves in LEAVES.values():
            self.boosters(self.features(), leaves, share=(0.125 + 0.25 + 0.5) / 5)

    def listing(self) -> None:
        json.dumps({file.name: file.stat().st_size for file in self.folder.iterdir()})

    def run(self) -> None:
        self.init()
        self.train()
        self.submission()

    def import_(self) -> None:
        for part in ("oof", "test"):
            np.save(self.folder / f"mate-{part}", pd.read_csv(self.folder / f"small-{part}.csv"))

    def call(self, command: str) -> Callable[[], None]:
        return getattr(self, command.replace("import", "import_"), self.listing)
