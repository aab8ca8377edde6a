import pytest

from jaxci.config.project import Project
from jaxci.devices.needs import need_of
from jaxci.errors import UsageError
from jaxci.model import Need


@pytest.mark.parametrize(
    ("tags", "need"),
    [
        (["other"], Need()),
        (["multiaccelerator"], Need(devices=None)),
        (["jaxci_devices:2", "multiaccelerator", "jaxci_memory:4GiB"], Need(2, 4096)),
        (["jaxci_exclusive"], Need(exclusive=True)),
        (["jaxci_processes:2", "multiaccelerator"], Need(processes=2)),
        (["jaxci_processes:all", "jaxci_devices:2"], Need(2, processes=None)),
        (["exclusive"], Need(exclusive=True)),
    ],
)
def test_tags_give_the_need(tags, need):
    assert need_of("//:t", tags, Project()) == need


@pytest.mark.parametrize(
    "tag", ["jaxci_memory:lots", "jaxci_devices:0", "jaxci_gpus:2", "jaxci_processes:0"]
)
def test_a_bad_tag_names_the_test(tag):
    with pytest.raises(UsageError, match=f"//:t has the .*{tag}"):
        need_of("//:t", [tag], Project())


@pytest.mark.parametrize(
    ("pattern", "matched"),
    [
        ("//a:x_*", ["//a:x_test"]),
        ("//a:all", ["//a:x_test"]),
        ("//a/...", ["//a:x_test", "//a/b:y"]),
        ("//a/b/...", ["//a/b:y"]),
        ("//...", ["//a:x_test", "//a/b:y", "//ab:z", "//:a/b"]),
    ],
)
def test_patterns(configure, pattern, matched):
    project = configure(f"devices.needs = [{{match = '{pattern}', memory = '1G'}}]").project
    labels = ["//a:x_test", "//a/b:y", "//ab:z", "//:a/b"]
    assert [label for label in labels if need_of(label, [], project).memory] == matched


def test_a_pattern_changes_only_what_it_names(configure):
    project = configure("devices.needs = [{match = '*', devices = 2}]").project
    assert need_of("//:t", ["jaxci_memory:1G", "multiaccelerator"], project) == Need(2, 1024)


def test_ranks_without_devices_are_refused():
    with pytest.raises(UsageError, match="each rank needs a device"):
        need_of("//:t", ["jaxci_no_device", "jaxci_processes:2"], Project())
