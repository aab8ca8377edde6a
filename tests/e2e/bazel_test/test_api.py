from concurrent.futures import ThreadPoolExecutor

from jaxci import api


def test_bazel_tests_run_from_a_thread_in_silence(workspace, monkeypatch, capfd):
    monkeypatch.setattr("os.environ", workspace.jaxci.environment)
    monkeypatch.chdir(workspace.root)
    with ThreadPoolExecutor() as threads:
        result = threads.submit(api.run_tests, "//good:pass").result()
    assert (result.kind, result.exit_code, result.directory) == ("test", 0, workspace.results)
    assert [name for name, *_ in workspace.ran()] == ["pass"]
    assert capfd.readouterr() == ("", "")
