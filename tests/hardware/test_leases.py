import os
import shutil

import pytest

from hardware.commands import jaxci, program
from hardware.holders import holding, is_waiting, leased_holder, start_holder, wait_for_idle
from hardware.layout import PROGRAMS
from hardware.suites import assert_all_passed, interferences, run_suite


@pytest.fixture(autouse=True)
def idle_card(run, device):
    wait_for_idle(run, device)


def crowd(run, device, count, command, **variables):
    """Starts more holders than fit, and lets all of them finish. Returns how many fitted."""
    processes = [run.start(command, **variables) for _ in range(count)]
    run.wait_until(lambda: all(holding(p) or is_waiting(p) for p in processes), "the leases")
    holders = [process for process in processes if holding(process)]
    waiters = [process for process in processes if process not in holders]
    filled = sum(holding(process)[0] for process in holders)
    run.notes.append(f"{len(holders)} leases filled {filled} MiB, and {len(waiters)} waited")
    if device.is_gpu:
        used = int(run(device.memory_query()).stdout)
        run.notes.append(f"nvidia-smi showed {used} of {device.memory} MiB in use")
        assert used >= filled
    assert waiters
    assert all(map(is_waiting, waiters))
    run.finish(holders[0])
    run.wait_until(lambda: any(map(holding, waiters)), "a waiter to fill the freed memory")
    for process in processes:
        process.popen.stdin.close()
    for process in processes:
        run.finish(process)
    return len(holders)


@pytest.mark.seconds(20)
def test_twelve_share_the_device_and_the_next_waits(run, device):
    fitted = crowd(run, device, 13, leased_holder(device.default_lease // 8))
    has_room = device.memory >= 16 * device.default_lease
    assert fitted == 12 if has_room else 1 < fitted <= 12


@pytest.mark.seconds(15)
def test_large_ones_fill_the_device_and_none_runs_out(run, device):
    command = leased_holder(device.share(25), f"--memory={device.share(30)}MiB")
    # JAX's allocator doubles its regions, and a lease caps nothing, so each keeps to its own.
    assert crowd(run, device, 4, command, XLA_PYTHON_CLIENT_MEM_FRACTION=0.28) > 1


@pytest.mark.seconds(8)
def test_a_kill_frees_the_memory_before_the_next_lease(run, device):
    first = start_holder(run, leased_holder(device.share(60), "--exclusive"))
    _, pid = holding(first)
    # `true` has nothing to measure, but shows when the lease was granted.
    command = device.memory_query() if device.is_gpu else ["true"]
    second = run.start(jaxci("exec", "--exclusive", "--", *command))
    run.wait_until(lambda: is_waiting(second), "the second lease to queue")
    first.popen.kill()
    run.finish(second)
    assert not os.path.exists(f"/proc/{pid}")
    if device.is_gpu:
        assert int(second.stdout) < device.share(12)


@pytest.mark.needs_gpu
@pytest.mark.seconds(12)
def test_memory_that_another_program_holds_is_not_leased(run, device):
    other = start_holder(run, program("hold.py", device.share(60)), JAX_PLATFORMS="cuda")
    refused = run(jaxci("exec", f"--memory={device.share(50)}MiB", "--", "true"), 36)
    assert "others hold" in refused.stderr
    # By itself JAX would try to take three quarters of the card.
    assert run(jaxci("exec", "--exclusive", "--", *program("where.py"))).answer()["count"] == 1
    run.finish(other)


@pytest.mark.seconds(35)
def test_a_suite_reruns_alone_what_ran_out_of_shared_memory(run, device):
    files = {f"{name}_test.py": name for name in ("first", "second")}
    for file, name in files.items():
        (run.directory / file).write_text(f"import hungry\ndef test_it(): hungry.{name}()\n")
    for name in ("hold.py", "hungry.py"):
        shutil.copy(PROGRAMS / name, run.directory)
    variables = {"HUNGRY_MIB": device.share(60), "HUNGRY_STATE": run.directory}
    results = run_suite(run, *files, "--jobs=2", **variables)
    assert_all_passed(results, device, files)
    assert set(interferences(results)) == {"memory"}
