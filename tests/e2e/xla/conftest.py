import pytest

from support.processes import Jaxci
from support.xla import Upstream


@pytest.fixture(scope="session")
def upstream(tmp_path_factory):
    return Upstream(tmp_path_factory.mktemp("upstream"))


@pytest.fixture
def pinning(upstream, tmp_path):
    """jaxci in a repository that pins `upstream`, with a cache of its own."""
    return Jaxci(
        upstream.pin_in(tmp_path / "repository"),
        JAXCI_CACHE_DIR=tmp_path / "cache",
        JAXCI_LOCK_DIR=tmp_path / "locks",
        JAXCI_ACCELERATOR="simulated",
        JAXCI_XLA_REMOTE=upstream.root,
    )
