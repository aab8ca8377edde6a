"""Every parser of ours, on good samples that are damaged or saved in other ways."""

import json
import struct
import subprocess
from contextlib import suppress
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxci.bazel.events import Reader
from jaxci.bazel.flags import shown
from jaxci.bazel.rc import RcFiles
from jaxci.bench.samples import read_samples
from jaxci.config.load import load_config
from jaxci.config.project import Project, load_project
from jaxci.config.settings import VARIABLES, load_settings
from jaxci.devices.needs import need_of
from jaxci.devices.testlog import read_lease_log
from jaxci.devices.vendors import cuda, rocm
from jaxci.errors import JaxciError
from jaxci.model import Outcome
from jaxci.report.html.document import render
from jaxci.results.causes import cause_of, family_of
from jaxci.results.golden import GoldenEntry, read_list
from jaxci.results.junit import BrokenXml, read_cases
from jaxci.results.patterns import Patterns
from jaxci.suite.sharding import Sharding
from jaxci.toolchain.bazel_version import wanted_version
from jaxci.toolchain.lockfiles import read_packages
from jaxci.wheels.audit import Limits, audit_wheel
from jaxci.wheels.output import read_manifest
from jaxci.workflows.pages import page_of
from jaxci.xla_source.pins import Mode, Pins
from jaxci.xla_source.series import listed_in
from support import FIXTURES, ROOT
from support.damage import damaged, damaged_text
from support.device_tools import install_script
from support.wheels import make_wheel


def stored(name):
    return (FIXTURES / "formats" / name).read_text()


def config_beside(path):
    return load_config({"JAXCI_CACHE_DIR": str(path.parent / "cache")}, path.parent)


def series(path):
    (path.parent / "a.patch").touch()
    return listed_in(path.parent)


def pins(path):
    return [(pin.commit, pin.live) for pin in Pins(path.parent, Mode(False, True)).all()]


def page(path):
    return b"".join(render(page_of(config_beside(path), path.parent, None)))


def device_tool(vendor, name, path):
    found = install_script(path.parent, name, f"cat {path}")
    environment = {"PATH": found, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    return vendor.VENDOR.discover(load_config(environment, path.parent))


_BENCHMARK = {"name": "b/8", "real_time": 1.5, "time_unit": "us", "items_per_second": 2}
_JUNIT = """<testsuites><testsuite>
<testcase classname="C" name="é" time="0.5"><failure message="no">why</failure></testcase>
<testcase name="b" status="run"/>
</testsuite></testsuites>
"""
_PIN = f"""C = "{"a1" * 20}"
http_archive(name = "xla", strip_prefix = "x-" + C[:7], urls = ["h/{{c}}".format(c = C), "%s" % C])
"""
# What people edit, by file name: a good sample, and what reads it.
EDITED = {
    "jaxci.toml": ((ROOT / "jaxci.toml").read_text(), lambda path: load_project(path.parent)),
    "golden.txt": (stored("golden-1.txt") + '"a.py::t[ é]"  # why\n', read_list),
    "golden-2.txt": (stored("golden-2.txt"), read_list),
    "series": ("# é\na.patch\n", series),
    "test.xml": (_JUNIT, read_cases),
    "google.json": (json.dumps({"benchmarks": [_BENCHMARK]}, indent=1), read_samples),
    "samples.json": (stored("benchmarks-1.json"), read_samples),
    "durations.json": (stored("durations-1.json"), lambda path: Sharding((1, 2), path).digest()),
    "manifest.json": (stored("manifest-1.json"), lambda path: read_manifest(path.parent)),
    ".bazelversion": ("7.7.1\n", lambda path: wanted_version(config_beside(path))),
    ".bazelrc": (
        "test --config=a # b\nbuild:a --copt='-D x'\ntry-import %workspace%/c\n",
        lambda path: RcFiles(path.parent, {}).effective("test", []),
    ),
    "tool.lock": ((ROOT / "tools/locks/buildifier.lock").read_text(), read_packages),
}
OTHERS = {
    "WORKSPACE": (_PIN, pins),
    "events.jsonl": (stored("results-1-suite/events.jsonl"), page),
    "night.json": (stored("night-1/night.json"), page),
    "benchmarks.json": (stored("benchmarks-1.json"), page),
    "nvidia.csv": (
        "8.9, Disabled, [N/A], GPU-1a, Default, 23034, 0, 580.65.06, NVIDIA L4\n",
        partial(device_tool, cuda, "nvidia-smi"),
    ),
    "rocm.json": (
        json.dumps({"card0": {"Unique ID": "0xa", "Node ID": "2", "VRAM Total Memory (B)": "9"}}),
        partial(device_tool, rocm, "rocm-smi"),
    ),
    "amd.json": (
        json.dumps([{"gpu": 0, "node_id": 2, "mem_usage": {"total_vram": {"value": 9}}}]),
        partial(device_tool, rocm, "amd-smi"),
    ),
}


@pytest.mark.parametrize("name", [*EDITED, *OTHERS])
def test_a_damaged_file_is_read_or_refused_with_advice(tmp_path, name):
    (sample, read), path = (EDITED | OTHERS)[name], tmp_path / name
    path.write_text(sample)
    assert read(path)

    @given(damaged(sample.encode()))
    def check(data):
        path.write_bytes(data)
        with suppress(JaxciError, BrokenXml):
            read(path)

    check()


@pytest.mark.parametrize("name", EDITED)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it_means_the_same(tmp_path, name, encoding):
    (sample, read), path = EDITED[name], tmp_path / name
    path.write_text(sample)
    clean = read(path)
    untidy = "\r\n" + "".join(f" {line} \t\r\n\r\n" for line in sample.splitlines())
    path.write_bytes(untidy.encode(encoding))
    assert read(path) == clean


@settings(max_examples=400)
@given(
    st.sampled_from(sorted(variable.name for variable in VARIABLES.values())),
    damaged_text("1", "2GiB", "3.12", "8.9,9.0", "grpcs://host:1", "a=b", "~/x", "on-error"),
)
def test_a_setting_is_read_or_refused_by_name(name, value):
    try:
        load_settings({name: value})
    except JaxciError as error:
        problem = error.problem
    else:
        problem = name
    assert name in problem


@given(damaged_text("jaxci_devices:2", "jaxci_memory:4GiB"))
def test_a_tag_gives_a_possible_need_or_is_refused(tag):
    with suppress(JaxciError):
        need = need_of("//a:b", [tag], Project())
        assert min(need.devices or 1, need.memory or 1) >= 1


@given(damaged_text("tests/a.py::C::t[x-1]"))
def test_an_id_on_a_skip_list_matches_itself(id):
    assert id.endswith("/") or Patterns([GoldenEntry(id, "why")]).reason(id) == "why"


@given(damaged_text("--copt=-DX", "a b"), st.sampled_from(["--remote_header=a=", "--x=MY_TOKEN="]))
@settings(max_examples=30)
def test_a_shown_command_is_the_same_to_a_shell_less_its_secrets(word, flag):
    script = f"printf '%s\\0' {' '.join(shown([word, f'{flag}hush{word}']))}"
    words = subprocess.check_output(["sh", "-c", script]).decode(errors="surrogateescape")
    assert words.startswith(f"{word}\0{flag.partition('=')[0]}=")
    assert "hush" not in words


@given(
    damaged_text(
        "jaxci: lease granted: devices=a,b waited=1.50\njaxci: lease ended: signal=6\n",
        'F0101 1:2 a.cc:3] Check failed: f32[2]\nCurrent thread\n  File "a.py", line 1 in f',
    ),
    st.sampled_from(Outcome),
)
def test_any_log_has_a_short_cause(log, outcome):
    assert read_lease_log(log, log).waited >= 0
    assert len(family_of(cause_of(outcome, "killed", log))) < 6000


@given(st.integers(0, 200))
def test_a_build_event_that_is_cut_short_is_no_result(length):
    line = b'{"id":{"testResult":{"label":"//:t"}},"testResult":{"status":"PASSED"}}'
    assert len(list(Reader().read(line[:length]))) == (length >= len(line))


def test_a_damaged_wheel_or_library_never_passes_as_the_whole_one(tmp_path, compiler):
    fatbin = struct.pack("<IHHQ", 0xBA55ED50, 1, 16, 32) + struct.pack("<HHIQ12xI", 2, 1, 32, 0, 90)
    source = (
        f'__attribute__((section(".nv_fatbin"))) char code[48] = {{{str(list(fatbin))[1:-1]}}};'
    )
    build = [compiler, "-shared", "-s", "-xc", "-", "-o", tmp_path / "a.so"]
    subprocess.run(build, input=source, text=True, check=True)
    library, limits = (tmp_path / "a.so").read_bytes(), Limits(100)
    good = make_wheel(tmp_path / "good", {"demo/a.so": library})
    assert audit_wheel(good, limits, tmp_path).gpu_code == ["sm_90"]

    @settings(max_examples=40)
    @given(st.integers(-2000, 1500), st.binary(min_size=1, max_size=8))
    def check(at, noise):
        at += library.index(fatbin) if at > 1450 else 0
        changed = library[:at] + noise + library[at:][len(noise) :]
        path = make_wheel(tmp_path, {"demo/a.so": library}, after={"demo/a.so": changed})
        assert bool(audit_wheel(path, limits, tmp_path).faults) or changed == library
        data = good.read_bytes()
        path.write_bytes(data[:at] + noise + data[at:][len(noise) :])
        with suppress(JaxciError):
            audit_wheel(path, limits, tmp_path)

    check()
