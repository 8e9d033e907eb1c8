import pytest

from tests.install.model import Model


@pytest.fixture
def model(tmp_path, monkeypatch):
    """A model in the current folder, which is outside the checkout. No kernel of it is cached."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ADJOIN_CACHE_DIR", "")
    return Model(tmp_path)
