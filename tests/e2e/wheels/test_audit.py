"""Each rule of the audit, against a wheel that breaks it. A real compiler makes the binaries."""

import json
import os
import random
import zipfile

import pytest

from jaxci.errors import UsageError
from jaxci.wheels.audit import Limits, audit_wheel
from support.wheels import make_wheel

INFO = "demo-1.0.dist-info"
PLAIN = "int answer(void) { return 42; }"
RANDOM = "#include <sys/random.h>\nlong fill(char *b) { return getrandom(b, 1, 0); }"


def test_a_symbol_is_held_to_the_wheels_own_tag(faults, library):
    files = {"demo/lib.so": library(RANDOM)}
    assert faults(files) == faults(files, "py3-none-manylinux_2_25_x86_64") == []
    assert faults(files, "py3-none-manylinux2014_x86_64") == [
        "platform: demo/lib.so needs GLIBC_2.25 of libc.so.6 for getrandom, "
        "which manylinux2014_x86_64 does not have"
    ]


@pytest.mark.parametrize(
    ("platform", "message"),
    [
        ("any", "is a binary, and the tag says any"),
        ("manylinux_2_28_aarch64", "is for x86_64"),
        ("manylinux_2_28_s390x", "is for x86_64"),
        ("manylinux_2_28_aarch64.manylinux_2_28_x86_64", "is for x86_64"),
        ("linux_x86_64", "is not a manylinux"),
        ("musllinux_1_2_x86_64", "needs GLIBC_2"),
    ],
)
def test_a_tag_that_does_not_fit_the_binary(faults, library, platform, message):
    assert message in faults({"demo/no_suffix": library(RANDOM)}, f"py3-none-{platform}")[0]


def test_a_needed_library_must_be_bundled_or_allowed(faults, library, tmp_path):
    def needing(name):
        other = library(PLAIN, f"-Wl,-soname,{name}", name=name)
        flags = ["-xnone", "-Wl,--no-as-needed", tmp_path / name, "-Wl,-rpath,$ORIGIN"]
        return {"demo/lib.so": library(PLAIN, *flags)}, other

    files, other = needing("libother.so.3")
    assert faults(files)[0].startswith("library: demo/lib.so needs libother.so.3")
    assert faults(files | {"demo/libother.so.3": other}) == []
    assert "no run path" in faults(files | {"elsewhere/libother.so.3": other})[0]
    assert faults(files, limits=Limits(100, ["libother.*"])) == []
    assert faults(needing("libcuda.so.1")[0]) == []


@pytest.mark.parametrize(
    "path", ["/home/me/out/lib", "/opt/ci/bazel-out/k8-opt/bin", "lib", "$ORIGIN:"]
)
def test_a_run_path_into_a_build(faults, library, path):
    (fault,) = faults({"demo/lib.so": library(PLAIN, f"-Wl,-rpath,{path}")})
    assert fault.startswith("run path: demo/lib.so has the run path")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"after": {"demo/__init__.py": "changed"}},
            "record: demo/__init__.py does not have the hash",
        ),
        ({"after": {"demo/extra.py": ""}}, "record: demo/extra.py is not in RECORD"),
        ({"after": {"demo/__init__.py": None}}, "record: RECORD lists demo/__init__.py"),
        ({"after": {f"{INFO}/RECORD": None}}, "RECORD is missing"),
        ({"files": {f"{INFO}/METADATA": "Name: demo\nVersion: 2\n"}}, "METADATA says demo 2"),
        (
            {"files": {f"{INFO}/WHEEL": "Wheel-Version: 1.0\nTag: py3-none-any\n"}},
            "WHEEL has py3-none-any",
        ),
        ({"files": {"other-1.dist-info/METADATA": ""}}, "2 .dist-info directories"),
        ({"requires": "Requires-Dist: a >> 1\n"}, "invalid Requires-Dist"),
        ({"files": {"demo/big": os.urandom(2 << 20)}, "limits": Limits(1)}, "size: it is 2.0 MiB"),
        ({"files": {"demo/lib.so": b"\x7fELF and no more"}}, "damaged ELF"),
        ({"limits": Limits(9, (), ["sm_90"])}, "gpu: it has no GPU code"),
    ],
    ids=range(11),
)
def test_contents_that_disagree(faults, options, message):
    (fault,) = faults(**options)
    assert message in fault


def test_the_command_gives_3_for_a_fault_and_2_for_what_it_will_not_open(jaxci, tmp_path):
    good, bad = make_wheel(tmp_path), make_wheel(tmp_path, name="bad", after={"x": ""})
    jaxci("wheel", "audit", good)
    audits = json.loads(jaxci("wheel", "audit", "--json", good, bad, status=3).stdout)["audits"]
    assert [len(audit["faults"]) for audit in audits] == [0, 1]
    escaping = make_wheel(tmp_path, {"../outside": ""}, name="escaping")
    assert "outside it" in jaxci("wheel", "audit", escaping, status=2).stderr
    with zipfile.ZipFile(bad, "a") as archive:
        archive.writestr("bomb", "")
        archive.getinfo("bomb").file_size = 1 << 40
    assert "expands to over" in jaxci("wheel", "audit", bad, status=2).stderr
    good.write_bytes(good.read_bytes()[:-30])
    assert "truncated" in jaxci("wheel", "audit", good, status=2).stderr


def test_damage_anywhere_is_a_fault_or_a_refusal(library, tmp_path):
    rng, binary, outcomes = random.Random(0), library(RANDOM), set()

    def damaged(data):
        data = bytearray(data)
        for _ in range(6):
            data[rng.choice([rng.randrange(4, 1500), -rng.randrange(1, 1500)])] = rng.randrange(256)
        return bytes(data)

    for attempt in range(300):
        files = {"demo/lib.so": damaged(binary) if attempt % 2 else binary}
        path = make_wheel(tmp_path, files, "py3-none-manylinux2014_x86_64")
        path.write_bytes(path.read_bytes() if attempt % 2 else damaged(path.read_bytes()))
        try:
            outcomes.add(bool(audit_wheel(path, Limits(100), tmp_path).faults))
        except UsageError:
            outcomes.add("refused")
    assert outcomes >= {True, "refused"}
