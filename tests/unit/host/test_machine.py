import pytest

from jaxci.host.machine import measure

VERSION_1 = {
    "cpu/cpu.cfs_quota_us": "100000",
    "cpu/cpu.cfs_period_us": "100000",
    "memory/memory.limit_in_bytes": str(300 << 20),
}
VERSION_2 = {"cpu.max": "150000 100000", "memory.max": str(300 << 20)}


def cgroup(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(f"{text}\n")
    return directory


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2])
def test_a_container_limits_cores_and_memory(tmp_path, files):
    assert measure(cgroup(tmp_path, files)) == (1, 300)


def test_no_limit_leaves_the_whole_machine(tmp_path):
    unlimited = cgroup(tmp_path, {"cpu.max": "max 100000", "memory.max": "max"})
    assert measure(unlimited) == measure(tmp_path / "absent")
