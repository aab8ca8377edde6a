import re
import subprocess
import threading

import pytest

from jaxci.devices import health
from jaxci.devices.discovery import discover
from jaxci.devices.lockdir import entries, ledger_path, open_ledger, owner_name
from jaxci.devices.platform import require_no_platform_override
from jaxci.devices.pool import open_pool
from jaxci.devices.vendors import vendors_of
from jaxci.errors import MachineError, UsageError
from jaxci.job.rerun import rerun_environment
from jaxci.model import Accelerator, Need
from jaxci.standalone.ledger import Ledger
from jaxci.suite.backend import requested_backend
from jaxci.workspace.flags import project_flags
from support.device_tools import ACME, ACME_HEALTH, install_acme_smi, install_script
from support.processes import wait_until

KIND = Accelerator("acme")


@pytest.fixture
def acme(configure, tmp_path):
    def make(more="", listing="0\n1\n", **variables):
        path = install_acme_smi(tmp_path / "bin", listing)
        return configure(ACME + more, **{"PATH": path, "JAXCI_ACCELERATOR": "acme", **variables})

    return make


@pytest.fixture
def ledger(tmp_path):
    return open_ledger(tmp_path / "locks")


def names(inventory):
    return {device.id: device.selector for device in inventory.devices}


def test_ids_are_read_however_they_are_printed(acme):
    found = discover(acme('memory = " 8GiB"', "\ufeff 3 \r\n\r\n/dev/acme7\r\n"))
    assert names(found) == {"acme-3": "3", "dev-acme7": "/dev/acme7"}
    assert {(device.memory, device.shareable) for device in found.devices} == {(8192, True)}


@pytest.mark.parametrize(
    ("listing", "message"),
    [
        ("card 0: ok\n", "printed 'card 0: ok', which is not a valid id"),
        ("0\n0\n", "printed '0' twice"),
        ("\n".join(map(str, range(257))), "more than 256 ids"),
        ("", "No acme device is visible: acme-smi lists none"),
    ],
    ids=["words", "twice", "many", "none"],
)
def test_a_bad_listing_is_the_machines_fault(acme, listing, message):
    with pytest.raises(MachineError, match=message):
        discover(acme("", listing))


def test_the_tool_does_not_see_the_inherited_list(acme, tmp_path):
    config = acme(ACME_VISIBLE_DEVICES="1")
    install_script(tmp_path / "bin", "acme-smi", "echo 0; [[ $ACME_VISIBLE_DEVICES ]] || echo 1")
    assert list(names(discover(config))) == ["acme-1"]


def test_an_inherited_list_is_matched_by_whole_ids(acme):
    found = discover(acme("", "c10\nc2\nc3\n", ACME_VISIBLE_DEVICES="c3, c1,0,c2"))
    assert list(names(found)) == ["c3", "c2"]
    assert "has 'c1', '0', which acme-smi does not list" in found.notices[0]
    with pytest.raises(MachineError, match="ACME_VISIBLE_DEVICES is set and empty"):
        discover(acme(ACME_VISIBLE_DEVICES=""))


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        (ACME.replace("vendors.acme", "vendors.cuda"), "`cuda` is built in"),
        (ACME.replace("vendors.acme", "vendors.Acme"), "not 'Acme'"),
        (ACME.replace('"acme-smi", "-L"', ""), "`list` must be a command"),
        (ACME.replace("ACME_VISIBLE", "$ACME"), "`visible` must be the name of an environment"),
        (ACME + 'platform = "a,cpu"', "`platform` must be the name of one backend"),
        (ACME + 'memory = "8"', "`memory` must be a size"),
        (ACME + "exclusiv = true", "Did you mean `exclusive`?"),
        ("bazel.acme_flags = []", "unknown field `acme_flags`"),
        ("bazel.cdua_flags = []", "Did you mean `cuda_flags`?"),
        ("wheels.artifacts.a = { target = '//:a', accelerator = 'acme' }", "must be one of cuda"),
    ],
)
def test_a_bad_table_says_what_is_wrong(configure, toml, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        configure(toml)


def test_it_has_bazel_flags_of_its_own(acme):
    config = acme("[bazel]\nacme_flags = ['--config=acme']\ncuda_flags = ['--config=cuda']")
    assert project_flags(config, KIND) == ["--config=acme"]


def test_a_simulated_lease_hides_its_devices(acme, ledger):
    spec = open_pool(acme(JAXCI_ACCELERATOR="simulated"), ledger).spec_for(Need())
    assert spec.environment(ledger.acquire(spec.request("test")), {})["ACME_VISIBLE_DEVICES"] == ""


def test_no_other_backend_passes_for_it(acme):
    config = acme('platform = "ext"', PJRT_NAMES_AND_LIBRARY_PATHS="other:/a.so,ext:/b.so")
    wanted = requested_backend(config, None, None, KIND)
    assert (wanted.name, wanted.accelerator(None)) == ("ext", KIND)
    for platform in ("cpu", "cuda", "other"):
        with pytest.raises(UsageError, match=f"platform ext, and the run is for {platform}"):
            requested_backend(config, None, platform, KIND)
    for variables in ({"JAX_PLATFORMS": "other,ext"}, {"JAX_DEFAULT_DEVICE": "cpu"}):
        with pytest.raises(UsageError, match="nothing would run on the acme devices"):
            require_no_platform_override(variables, discover(config))


def test_its_platform_selects_it_where_another_vendor_is_installed_too(acme):
    config = acme(JAXCI_ACCELERATOR="auto")
    assert requested_backend(config, None, "acme", Accelerator.CUDA).declared is KIND


def test_a_rerun_repeats_its_variables_but_no_secret_and_no_device_list(configure, tmp_path):
    variables = {"ZE_DEBUG": "1", "ACME_MODE": "a b", "ACME_TOKEN": "hunter2", "ZE_MASK": "0"}
    toml = ACME.replace("ACME_VISIBLE_DEVICES", "ZE_MASK")
    config = configure(toml, XDG_STATE_HOME=tmp_path, **variables)
    assert rerun_environment(config, variables, []) == ["ACME_MODE='a b'", "ZE_DEBUG=1"]
    assert vendors_of(config)[KIND].test_variables(config) == ["ZE_DEBUG", "ACME_MODE"]


def test_a_remote_worker_lists_and_selects_its_cards(acme):
    config = acme("", "4\r\n\n5\n6\n")
    vendor = vendors_of(config)[KIND]
    script = f"n=2; ids=$({vendor.remote_list_command} | paste -sd,); "
    script += f"{vendor.remote_select_command} printenv ACME_VISIBLE_DEVICES"
    assert subprocess.check_output(["sh", "-c", script], env=config.environment) == b"4,5\n"


def test_a_job_starts_by_resetting_a_wedged_card_or_leaving_it_out(acme, tmp_path, ledger):
    config, wedged = acme(ACME_HEALTH), tmp_path / "bin/wedged.1"
    wedged.touch()
    assert "no answer" in health.probe(config, KIND, discover(config).devices[1])
    found = discover(config, probed=True)
    assert (len(found.devices), (tmp_path / "bin/resets").read_text()) == (2, "1\n")
    assert "acme-1 failed its health probe, and passed it after a reset" in found.notices[0]

    wedged.touch()
    (tmp_path / "bin/beyond_repair").touch()
    found = discover(config, probed=True)
    assert list(names(found)) == ["acme-0"]
    assert found.lost[0].endswith("no answer, also after a reset")
    assert entries(ledger) == []


@pytest.mark.parametrize(
    ("more", "owner", "is_idle", "fault", "is_reset"),
    [
        ("", "another run", True, "not reset, since another run holds it", False),
        ("", "", False, "", True),
        ("exclusive = true", "another run", True, "", False),
        ("exclusive = true", "", False, "", False),
        ("exclusive = true", "", True, "", True),
    ],
)
def test_a_card_in_use_is_not_disturbed(
    acme, tmp_path, ledger, more, owner, is_idle, fault, is_reset
):
    config = acme(ACME_HEALTH + more, "0\n")
    pool = open_pool(config, ledger)
    ledger.acquire(pool.spec_for(Need()).request(owner or owner_name()))
    (tmp_path / "bin/wedged.0").touch()
    found = health.check(config, KIND, pool.inventory.devices[0], is_idle=is_idle)
    assert fault in found.fault if fault else found.fault is None
    assert bool(found.cured) == (tmp_path / "bin/resets").exists() == is_reset


def test_no_lease_starts_on_a_card_during_its_reset(acme, tmp_path, ledger):
    script = "mkfifo go; touch resetting; read -r <go; rm bin/wedged.0"
    config = acme(f'probe = ["acme-smi", "check"]\nreset = ["bash", "-c", "{script}"]', "0\n")
    spec = open_pool(config, ledger).spec_for(Need())
    (tmp_path / "bin/wedged.0").touch()
    resetting = threading.Thread(target=discover, args=(config, True))
    resetting.start()
    wait_until((tmp_path / "resetting").exists)
    # The ledger calls this only for a request that has to wait.
    waiter = Ledger(str(ledger_path(tmp_path / "locks")), (tmp_path / "go").write_text)
    waiter.acquire(spec.request("another run"), "go on\n")
    assert not (tmp_path / "bin/wedged.0").exists()
    resetting.join()
