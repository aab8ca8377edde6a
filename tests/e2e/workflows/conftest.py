import json

import pytest

from support.github import GitHub


@pytest.fixture
def github(jaxci):
    server = GitHub()
    jaxci.environment |= server.variables()
    yield server
    server.close()


@pytest.fixture
def event(jaxci, tmp_path):
    def happen(**fields):
        (tmp_path / "event.json").write_text(json.dumps(fields))
        jaxci.environment["GITHUB_EVENT_PATH"] = str(tmp_path / "event.json")

    return happen
