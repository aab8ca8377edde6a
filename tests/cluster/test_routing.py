import pytest

from support.processes import Jaxci, finish
from support.workspaces import Results, copy_fixture_workspace
from support.xla import write

_TARGETS = """\
    load("//:defs.bzl", "act")

    act("slow", does = "15")
    act("two", does = "0", tags = ["jaxci_devices:2"])
    act("three", does = "0", tags = ["jaxci_devices:3"])
"""
_SCRIPT = """\
    #!/bin/sh
    sleep "$1"
    echo '<testsuite><testcase name="t"/></testsuite>' >"$XML_OUTPUT_FILE"
"""


@pytest.fixture(scope="module")
def client(cluster, tmp_path_factory):
    directory = tmp_path_factory.mktemp("client")
    run = Jaxci(
        write(copy_fixture_workspace(directory / "w"), {"t/BUILD": _TARGETS, "act.sh": _SCRIPT}),
        JAXCI_ACCELERATOR="simulated",
        JAXCI_BAZEL_OUTPUT_BASE=directory / "output",
        JAXCI_REMOTE_EXECUTOR=cluster.url,
        JAXCI_BUILD_ARTIFACT_WITH_RBE=1,
        JAXCI_REMOTE_TESTS=1,
    )
    yield run
    run("bazel", "clean", "--expunge")


def test_each_test_goes_to_a_worker_with_its_devices_or_ends_saying_so(cluster, client):
    small, large = cluster.worker("small", 1), cluster.worker("large", 2)
    client("test", "//t:two")
    said = client("test", "//t:three", status=34, JAXCI_REMOTE_QUEUE_TIMEOUT=10).stdout
    assert "No remote worker took `Testing //t:three` in 10 s. It asks for gpus=3" in said
    assert [len(cluster.kill(worker).split()) for worker in (small, large)] == [0, 1]


def test_a_test_whose_worker_is_killed_runs_again_on_another(cluster, client):
    doomed = cluster.worker("doomed", 1)
    # Longer than the time in the queue allows, which must not count once it runs.
    running = client.start("test", "//t:slow", JAXCI_REMOTE_QUEUE_TIMEOUT=12)
    assert doomed.stdout.readline()
    spare = cluster.worker("spare", 1)
    cluster.kill(doomed)
    finish(running)
    assert Results(client.cwd / "test-artifacts").outcomes == {"//t:slow::t": "passed"}
    assert len(cluster.kill(spare).split()) == 1
