"""A vendor that jaxci.toml declares. The real PJRT plugin for the CPU is its backend."""

import json

import pytest

from support.device_tools import ACME, ACME_HEALTH, install_acme_smi

# JAX fails on a wedged card, and the test that wedges it survives to be reported.
WEDGING = """
    import os, pathlib, jax
    wedged, put = pathlib.Path(f"bin/wedged.{os.environ['ACME_VISIBLE_DEVICES']}"), jax.device_put
    jax.device_put = lambda x: 1 / 0 if wedged.exists() else put(x)
    def test_before(): jax.device_put(1)
    def test_wedges():
        if not os.path.exists("bin/resets"):
            wedged.touch()
        jax.device_put(1)
    def test_after(): jax.device_put(1)
"""


@pytest.fixture
def acme(jax_suite, plugin):
    jax_suite.write("jaxci.toml", f'{ACME}{ACME_HEALTH}platform = "ext"\nexclusive = true')
    jax_suite.jaxci.environment |= {
        "PATH": install_acme_smi(jax_suite.root / "bin", "4\n5\n"),
        "JAXCI_ACCELERATOR": "acme",
        "ACME_VISIBLE_DEVICES": "5",
        "PJRT_NAMES_AND_LIBRARY_PATHS": f"ext:{plugin}",
    }
    return jax_suite


def test_a_suite_runs_on_its_cards_and_the_result_opens_anywhere(acme):
    acme.write(
        "t_test.py",
        """
        import os, jax, jax.numpy as jnp
        def test_there():
            assert jnp.ones(2).sum() == 2
            assert (os.environ["ACME_VISIBLE_DEVICES"], os.environ["ACME_MODE"]) == ("5", "fast")
        def test_on_the_cpu():
            with jax.default_device(jax.devices("cpu")[0]):
                assert jnp.ones(3).sum() == 3
        """,
    )
    run = acme.run("t_test.py", ACME_MODE="fast")
    assert run.outcomes == {
        "t_test.py::test_there": "passed",
        "t_test.py::test_on_the_cpu": "skipped",
    }
    assert run.last("t_test.py::test_there")["devices"] == ["acme-5"]
    assert run.document["context"]["settings"]["ACME_MODE"] == "fast"
    assert "ACME_MODE=fast" in run.tests["t_test.py::test_there"]["rerun"]

    (acme.root / "jaxci.toml").unlink()
    stored = acme.jaxci("report", "--json", JAXCI_ACCELERATOR=None)
    assert "1 x acme device (acme, backend ext)" in json.loads(stored.stdout)["headline"]
    assert "declare [devices.vendors.acme]" in acme.jaxci("exec", "true", status=2).stderr


def test_without_its_plugin_nothing_runs(acme):
    acme.write("t_test.py", "def test_nothing(): pass")
    process = acme.jaxci("suite", "t_test.py", status=36, PJRT_NAMES_AND_LIBRARY_PATHS=None)
    assert "The backend ext failed its smoke test" in process.stderr


def test_a_card_that_wedges_is_reset_and_goes_on(acme):
    acme.write("t_test.py", WEDGING)
    run = acme.run("t_test.py", "--keep-order")
    assert list(run.outcomes.values()) == ["passed"] * 3
    assert run.tests["t_test.py::test_wedges"]["attempts"][0]["interference"]
    assert acme.read("bin/resets") == "5\n"
    assert "passed it after a reset" in run.process.stdout
