import json
import os

import pytest

from oofstack.cli import invoke
from oofstack.competition import extensions

# Tests run side by side, and many fit in this process. The libraries read this when they are first imported.
os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"))


@pytest.fixture(autouse=True)
def own_scope():
    """What one test declares with @block or @metric must not reach the next."""
    with extensions.scope():
        yield


@pytest.fixture(scope="session")
def demo_data(tmp_path_factory):
    from oofstack.demo import write_demo

    folder = tmp_path_factory.mktemp("loans") / "data"
    write_demo(folder, rows=600)
    return folder


@pytest.fixture
def oofstack(capsys):
    """The command line, in this process so that its workers are reused. Returns the JSON result, or the error."""

    def call(*arguments, status=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            invoke([*map(str, arguments), "--json"])
        printed = capsys.readouterr()
        assert ended.value.code == status, printed.err
        return printed.err if status else json.loads(printed.out)

    return call
