import json

import pytest

from support.github import GitHub
from support.projects import Project


@pytest.fixture
def github(jaxci):
    server = GitHub()
    jaxci.environment |= server.variables()
    yield server
    server.close()


@pytest.fixture
def project(jaxci, tmp_path):
    return Project(jaxci, tmp_path)


@pytest.fixture
def event(jaxci, tmp_path):
    def happen(**fields):
        (tmp_path / "event.json").write_text(json.dumps(fields))
        jaxci.environment["GITHUB_EVENT_PATH"] = str(tmp_path / "event.json")

    return happen
