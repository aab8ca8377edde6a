"""After a crash, the next worker waits for a health probe, even if neither runs tests."""

import json

# As a sitecustomize: ends the first worker that imports the module.
DIES_ONCE = """
    import os, sys
    def die_once(event, arguments):
        if event == "import" and arguments[0] == {module!r} and not os.path.exists("died"):
            open("died", "w").close()
            os.kill(os.getpid(), 9)
    sys.addaudithook(die_once)
"""


def test_a_killed_smoke_test_runs_again(jax_suite):
    jax_suite.write("site/sitecustomize.py", DIES_ONCE.format(module="jax"))
    jax_suite.write("t_test.py", "def test_it(): pass")
    run = jax_suite.run("t_test.py", "-j1", PYTHONPATH="site", JAXCI_ACCELERATOR_COUNT="1")
    assert (jax_suite.root / "died").exists()
    assert run.outcomes == {"t_test.py::test_it": "passed"}


def test_a_killed_last_session_runs_again(suite):
    hooks = """
        import os
        def pytest_sessionstart():
            if os.path.exists("crashed") and not os.path.exists("died"):
                open("died", "w").close()
                os.kill(os.getpid(), 9)
        def pytest_sessionfinish(session):
            if os.path.exists("died"): session.exitstatus = 1
    """
    source = "import os\ndef test_a(): pass\ndef test_b(): open('crashed', 'w'); os.abort()"
    suite.write("t/conftest.py", hooks)
    suite.write("t/t_test.py", source)
    suite.write("golden.txt", "t_test.py::test_a")
    arguments = ["t", "--expected=golden.txt", "-j1", "--keep-order"]
    run = suite.run(*arguments, status=3, JAXCI_ACCELERATOR_COUNT="1")
    assert "pytest itself failed" in run.text("junit.xml")


def test_skipped_tests_may_crash_when_they_get_all_devices(jax_suite):
    source = """
        import jax, os, pytest
        @pytest.mark.parametrize("n", range(2))
        def test_it(n):
            if len(jax.devices()) < 2: pytest.skip("small")
            os.abort()
    """
    jax_suite.write("t_test.py", source + "    def test_other(): pass")
    run = jax_suite.run("t_test.py", "-j1", JAXCI_ACCELERATOR_COUNT="2")
    assert "2 tests skipped only for want of devices" in run.process.stdout


def test_a_killed_program_server_starts_again(jax_suite, faulty_plugin):
    jax_suite.write("site/sitecustomize.py", DIES_ONCE.format(module="jaxci_worker.program_server"))
    source = """
        import jax
        def test_it(): jax.jit(lambda x: jax.numpy.cbrt(x) + jax.numpy.sin(x))(8.)
    """
    jax_suite.write("t_test.py", source)
    arguments = ["t_test.py", f"--plugin=ext={faulty_plugin}", "-j1", "--record-ops"]
    run = jax_suite.run(*arguments, status=3, PYTHONPATH="site", JAXCI_ACCELERATOR_COUNT="1")
    assert "An operation could not be run alone" in run.process.stdout
    support = json.loads(jax_suite.jaxci("support", "--json").stdout)
    assert "unknown" in {each["status"] for each in support["operations"]}
    assert len({each["status"] for each in support["operations"]}) > 1
