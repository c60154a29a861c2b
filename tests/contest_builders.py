"""Small competitions for tests: write a few tables to a folder, and open it."""

import pandas as pd

from oofstack.competition.contest import open_contest
from oofstack.competition.settings import make_settings
from oofstack.competition.store import Store


class Folder:
    def __init__(self, root):
        self.data, self.workspace = root / "data", root / "workspace"
        self.data.mkdir(parents=True)

    @property
    def store(self):
        return Store(self.workspace / "store")

    def write(self, **tables):
        """Each table is a DataFrame, a dict of columns, text or bytes."""
        for name, table in tables.items():
            if isinstance(table, dict | pd.DataFrame):
                table = pd.DataFrame(table).to_csv(index=False)
            (self.data / f"{name}.csv").write_bytes(table.encode() if isinstance(table, str) else table)
        return self

    def open(self, frames=None, metrics=None, **settings):
        settings = make_settings({"data": None if frames else self.data, **settings})
        return open_contest(settings, self.store, workspace=self.workspace, frames=frames, metrics=metrics or {})

    def rows(self, **settings):
        return self.store.get(self.open(**settings).train)


def ordinary(folder, labels=(0, 1) * 6, sample=None):
    """Twelve training rows and three test rows, whose ids the sample lists in another order."""
    count = len(labels)
    folder.write(
        train={"id": range(count), "x": [row * 7 % 5 + 0.5 for row in range(count)], "y": labels},
        test={"id": [100, 101, 102], "x": [1.5, 2.5, 0.5]},
    )
    return folder.write(sample_submission={"id": [102, 100, 101], **(sample or {"y": 0.5})})
