"""Remote caching and execution, with real Bazel and a real engine."""

import http.server
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager

import pytest

from support.engine import Engine
from support.processes import Jaxci
from support.workspaces import Results
from support.xla import snapshot, write

RBE = {"JAXCI_BUILD_ARTIFACT_WITH_RBE": 1}
_BUILT = """\
    load("//:defs.bzl", "act")

    genrule(name = "input", srcs = ["//:act.sh"], outs = ["input.txt"], cmd = "cp $< $@")
    act("pass", data = [":input"])
    act("premature", tags = ["manual"])
    act("ranks", does = "pass", tags = ["jaxci_processes:2", "manual"])
    act("staying", does = "pass", tags = ["local", "manual"])
"""
BUILT = "//built:pass"


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    running = Engine(tmp_path_factory.mktemp("engine") / "store")
    yield running
    running.stop()


@pytest.fixture(autouse=True)
def with_a_built_input(workspace):
    write(workspace.root, {"built/BUILD": _BUILT, "BUILD": 'exports_files(["act.sh"])'})


def counts(results):
    return {where for where, count in results.document["actions"].items() if count}


def test_a_remote_build_is_tested_here_under_a_lease(workspace, engine):
    results = workspace.test(BUILT, JAXCI_REMOTE_EXECUTOR=engine.url, **RBE)
    assert counts(results) == {"local", "remote"}
    assert workspace.ran() == [("pass", "sim-0", "0")]
    assert "Actions: " in results.text("summary.md")


def test_remote_tests_bring_their_cases_and_logs_also_from_the_cache(workspace, engine):
    remote = {"JAXCI_REMOTE_EXECUTOR": engine.url, "JAXCI_REMOTE_TESTS": 1, **RBE}
    first = workspace.test("//good/...", "//bad:fail", BUILT, status=3, **remote)
    assert (workspace.ran(), counts(first)) == ([], {"remote"})
    assert first.outcomes["//bad:fail::bad"] == "failed"
    assert len(first.last("//good:multi")["devices"]) == 4
    assert not (workspace.root / "bazel-bin/built/input.txt").exists()
    workspace.jaxci("bazel", "clean")
    again = workspace.test("//good/...", **remote)
    assert (len(again.tests), counts(again)) == (4, {"cached"})
    assert all("lease granted" in again.log(id) for id in again.tests)


def test_a_remote_test_that_exits_early_or_needs_ranks_is_no_pass(workspace, engine):
    remote = {"JAXCI_REMOTE_EXECUTOR": engine.url, "JAXCI_REMOTE_TESTS": 1, **RBE}
    results = workspace.test("//built:premature", "//built:ranks", status=3, **remote)
    assert results.outcomes["//built:ranks"] == "not_run"
    assert "TEST_PREMATURE_EXIT_FILE" in results.last("//built:premature")["message"]


def test_logs_and_xml_arrive_from_a_cache_that_only_bazels_flags_name(workspace, engine):
    flags = ["--", f"--remote_cache={engine.url}", "--remote_download_outputs=minimal"]
    workspace.test("//good:cases", *flags)
    workspace.jaxci("bazel", "clean")
    again = workspace.test("//good:cases", *flags)
    assert [again.last(id).get("cached") for id in again.tests] == [True, True]
    assert all("lease granted" in again.log(id) for id in again.tests)


def test_a_gpu_test_never_passes_where_there_is_no_gpu(workspace, engine):
    """This engine ignores properties, and hands the test to a worker with none."""
    remote = {"JAXCI_REMOTE_EXECUTOR": engine.url, "JAXCI_REMOTE_TESTS": 1, **RBE}
    targets = (BUILT, "//built:staying", "--", "--remote_local_fallback")
    results = workspace.test(*targets, status=36, JAXCI_ACCELERATOR="cuda", **remote)
    assert set(results.outcomes.values()) == {"not_run"}
    assert "the worker lacks 1 cuda devices" in results.process.stdout
    assert workspace.ran() == []


def test_only_what_was_uploaded_serves_a_clone_elsewhere(workspace, engine, tmp_path):
    cache = {"JAXCI_REMOTE_CACHE": engine.url}
    for write_it in (0, 1):
        workspace.jaxci("bazel", "clean")
        assert counts(
            workspace.test(BUILT, JAXCI_WRITE_TO_BAZEL_REMOTE_CACHE=write_it, **cache)
        ) == {"local"}
    files = {
        k: v.decode() for k, v in snapshot(workspace.root).items() if "test-artifacts" not in k
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "act.sh").chmod(0o755)
    elsewhere = {
        "JAXCI_BAZEL_OUTPUT_BASE": f"{tmp_path}.out",
        "JAXCI_LOCK_DIR": f"{tmp_path}.locks",
    }
    clone = Jaxci(tmp_path, **workspace.jaxci.environment | cache | elsewhere)
    try:
        clone("test", BUILT)
    finally:
        clone("bazel", "clean", "--expunge")
    assert counts(Results(tmp_path / "test-artifacts")) == {"cached"}


def test_the_disk_cache_outlives_the_output_base(workspace):
    assert counts(workspace.test(BUILT, JAXCI_DISK_CACHE_SIZE="")) == {"local"}
    workspace.jaxci("bazel", "clean")
    assert counts(workspace.test(BUILT, JAXCI_DISK_CACHE_SIZE="")) == {"cached"}


def test_a_cache_that_is_down_is_a_warning_and_an_executor_is_34(workspace):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"grpc://127.0.0.1:{unused.getsockname()[1]}"
        assert "is down" in workspace.test(BUILT, JAXCI_REMOTE_CACHE=url).process.stdout
        down = {"JAXCI_REMOTE_EXECUTOR": url, **RBE}
        assert "is down" in workspace.test(BUILT, status=34, **down).process.stdout
        assert "is down" in workspace.jaxci("doctor", status=36, **down).stdout
        unused.listen()
        assert "no answer" in workspace.jaxci("build", status=34, **down).stderr
    assert "no remote executor" in workspace.jaxci("build", status=2, **RBE).stderr


@contextmanager
def https_cache(directory):
    """An empty cache behind TLS. Yields its port, and the credentials that it is sent."""
    seen = set()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            seen.add(self.headers["X-Token"] or self.headers["Authorization"])
            self.send_error(404)

        def log_message(self, *_):
            pass

    names = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"]
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *names]
    subprocess.run([*request, "-keyout", "key", "-out", "cert"], cwd=directory, check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(directory / "cert", directory / "key")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port, seen
        server.shutdown()


@pytest.mark.parametrize(
    ("login", "header", "sent"),
    [("", "X-Token=hush", "hush"), ("me:hush@", "", "Basic bWU6aHVzaA==")],
)
def test_credentials_reach_the_server_and_nothing_else(workspace, tmp_path, login, header, sent):
    with https_cache(tmp_path) as (port, seen):
        variables = {
            "JAXCI_REMOTE_CACHE": f"https://{login}localhost:{port}",
            "JAXCI_REMOTE_HEADER": header,
        }
        assert "certificate verify failed" in workspace.jaxci("doctor", **variables).stdout
        variables["JAXCI_REMOTE_TLS_CERTIFICATE"] = tmp_path / "cert"
        flags = ("--", "--announce_rc", f"--build_event_text_file={workspace.results}/events.txt")
        workspace.results.mkdir(exist_ok=True)
        said = [
            workspace.jaxci(*c, **variables)
            for c in (["test", BUILT, *flags], ["test", "--dry-run"], ["config"])
        ]
    assert seen == {sent}
    server_logs = [path.read_bytes() for path in workspace.root.with_name("output").glob("*.log*")]
    everything = repr([said, server_logs, snapshot(workspace.results)])
    assert "JAXCI_HEADERS_CACHE" in everything
    assert "hush" not in everything
    assert "bWU6aHVzaA" not in everything
