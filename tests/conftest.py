import os
from pathlib import Path

import pytest
from hypothesis import settings

from browline.model.archive import DEFAULT_MODEL_PATH, load_model

# The tests in this directory have their own make targets. pytest still runs them when it is given their path.
collect_ignore = ["slow"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The directory of real data sets, which are not part of the repository."""
    if "BROWLINE_DATA" not in os.environ:
        pytest.skip("set BROWLINE_DATA to a directory of real recordings")
    return Path(os.environ["BROWLINE_DATA"]).resolve()


@pytest.fixture(autouse=True)
def state_directory(tmp_path, monkeypatch):
    """A temporary state directory, so that no test modifies the user's."""
    monkeypatch.setenv("BROWLINE_STATE", str(tmp_path / "state"))
    return tmp_path / "state"


@pytest.fixture(autouse=True, scope="session")
def temporary_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BROWLINE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def default_model():
    return load_model(DEFAULT_MODEL_PATH)
