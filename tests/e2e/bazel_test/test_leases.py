from support.device_tools import ACME, ACME_HEALTH, L4, install_acme_smi, install_nvidia_smi, uuid
from support.processes import finish, wait_until
from support.workspaces import Results


def test_needs_come_from_tags_and_patterns(workspace):
    run = workspace.test("//leases:by_tag", "//leases:by_pattern", "//good:pass")
    counts = {name: devices.count("sim-") for name, devices, _ in workspace.ran()}
    assert counts == {"pass": 1, "by_tag": 2, "by_pattern": 3}
    assert len(run.last("//leases:by_pattern")["devices"]) == 3


def test_a_test_without_a_device_does_not_wait_for_one(workspace):
    holder = workspace.jaxci.start("exec", "--devices=all", "--exclusive", "sh", "-c", "echo; cat")
    holder.stdout.readline()
    run = workspace.test("//leases:no_device")
    assert run.process.stdout.startswith("PASSED without a device")
    assert workspace.ran() == [("no_device", "0")]


def test_a_pass_on_fewer_devices_is_not_reused(workspace):
    workspace.test("//leases:by_pattern")
    config = workspace.root / "jaxci.toml"
    before = config.read_text()
    try:
        config.write_text(before.replace("devices = 3", "devices = 4"))
        workspace.test("//leases:by_pattern")
    finally:
        config.write_text(before)
    assert [devices.count("sim-") for _, devices, _ in workspace.ran()] == [3, 4]


def test_an_impossible_need_is_not_run_and_says_why(workspace):
    run = workspace.test("//leases:too_large", "//good:pass", status=36)
    assert run.outcomes == {"//leases:too_large": "not_run", "//good:pass": "passed"}
    assert "It needs 900GiB" in run.process.stdout


def test_running_out_of_memory_is_tried_again_alone(workspace):
    run = workspace.test("//leases:hungry", "//leases:always_hungry", status=3)
    assert run.outcomes == {"//leases:hungry": "passed", "//leases:always_hungry": "failed"}
    hungry = run.tests["//leases:hungry"]
    assert (hungry["contention"], hungry["flaky"]) == (True, False)
    assert 'Add the tag "jaxci_exclusive"' in run.process.stdout
    assert len(workspace.ran()) == 4


def test_a_test_that_timed_out_waiting_for_another_run_is_run_again(workspace):
    holder = workspace.jaxci.start("exec", "--devices=all", "--exclusive", "sh", "-c", "echo; cat")
    holder.stdout.readline()
    process = workspace.jaxci.start("test", "//good:pass", "--", "--test_timeout=3")
    while "waiting for devices" not in process.stderr.readline():
        assert process.poll() is None
    assert workspace.ran() == []
    finish(holder)
    run = Results(workspace.results, finish(process))
    waited, passed = run.tests["//good:pass"]["attempts"]
    assert (waited["interference"], waited.get("seconds", 0)) == ("waited", 0)
    assert waited["waited"] >= 3
    assert (passed["outcome"], run.tests["//good:pass"]["flaky"]) == ("passed", False)


def test_a_lease_inside_the_sandbox_is_seen_outside(workspace):
    process = workspace.jaxci.start("test", "//bad:hang")
    wait_until(workspace.ran)
    assert "//bad:hang holds sim-0 (2GiB)" in workspace.jaxci("doctor").stdout
    process.terminate()
    finish(process, 8)
    assert "0 held" in workspace.jaxci("doctor").stdout


def test_only_inherited_gpus_are_used(workspace):
    path = install_nvidia_smi(workspace.state / "bin", [L4] * 4)
    workspace.test(PATH=path, JAXCI_ACCELERATOR="auto", CUDA_VISIBLE_DEVICES="3,1")
    used = {device for _, devices, _ in workspace.ran() for device in devices.split(",")}
    assert used == {uuid(3), uuid(1)}


def test_a_device_that_a_crash_broke_is_taken_out_of_use(workspace):
    path = install_nvidia_smi(workspace.state / "bin", [L4] * 2)
    targets = ["//leases:kill_device", *(f"//leases:healthy_{n}" for n in range(3)), "//good:multi"]
    run = workspace.test(*targets, status=36, PATH=path, JAXCI_ACCELERATOR="auto")
    assert [run.outcomes[id] for id in targets] == ["crashed", *["passed"] * 3, "not_run"]
    (lost,) = run.last("//leases:kill_device")["devices"]
    assert f"{lost} (NVIDIA L4) failed its health probe" in run.process.stdout
    assert "multi" not in [name for name, _, _ in workspace.ran()]


def test_a_declared_vendors_card_is_reset_between_tests(workspace):
    path = install_acme_smi(workspace.state / "bin", "0\n")
    targets = ["//leases:wedge_card", "//leases:needs_card"]
    config = workspace.root / "jaxci.toml"
    before = config.read_text()
    try:
        config.write_text(f"{before}{ACME}{ACME_HEALTH}exclusive = true")
        run = workspace.test(
            *targets, status=3, PATH=path, JAXCI_ACCELERATOR="acme", ACME_MODE="fast"
        )
    finally:
        config.write_text(before)
    assert [run.outcomes[id] for id in targets] == ["failed", "passed"]
    # The card's failure excuses the test once, and the second time it is the test's own.
    attempts = run.tests[targets[0]]["attempts"]
    assert [attempt.get("interference") for attempt in attempts] == ["device", None]
    assert (workspace.state / "bin/resets").read_text() == "0\n0\n"
    assert run.document["context"]["settings"]["ACME_MODE"] == "fast"
    assert "ACME_MODE=fast" in run.tests[targets[0]]["rerun"]
