"""The audit and the installed test agree with the dynamic loader."""

import itertools
import subprocess
import sys
import zipfile

import pytest

from jaxci.wheels.audit import Limits
from support.wheels import make_wheel

ANSWERS = "int answer(void) { return 42; }"
ASKS = "int answer(void);\nint ask(void) { return answer(); }"
ABI3 = "cp311-abi3-manylinux_2_28_x86_64"
PYTHON = "--python-version={}.{}".format(*sys.version_info)


@pytest.fixture
def linked(library, tmp_path):
    def build(name, *needed, source=ANSWERS, flags=()):
        others = ["-xnone", "-Wl,--no-as-needed", *(tmp_path / each for each in needed)]
        return library(source, f"-Wl,-soname,{name}", *others, *flags, name=name)

    return build


def loads(path):
    command = [sys.executable, "-ISc", "import ctypes, sys; ctypes.CDLL(sys.argv[1])", path]
    return subprocess.run(command, capture_output=True).returncode == 0


def test_run_paths_are_followed_as_the_loader_follows_them(linked, faults, tmp_path):
    """A module needs `middle`, which needs `inner`. Each has every kind of run path in turn."""
    kinds = {
        "none": [],
        "RPATH": ["-Wl,--disable-new-dtags,-rpath,$ORIGIN/../libs"],
        "RUNPATH": ["-Wl,--enable-new-dtags,-rpath,$ORIGIN/../libs"],
        "a RUNPATH to nowhere": ["-Wl,--enable-new-dtags,-rpath,$ORIGIN/absent"],
    }
    inner, verdicts = linked("libinner.so"), set()
    for outer, middle, also in itertools.product(kinds, kinds, ([], ["libinner.so"])):
        files = {"libs/libinner.so": inner}
        files["libs/libmiddle.so"] = linked("libmiddle.so", "libinner.so", flags=kinds[middle])
        files["demo/core.so"] = linked("core.so", "libmiddle.so", *also, flags=kinds[outer])
        zipfile.ZipFile(make_wheel(tmp_path, files)).extractall(tmp_path / "installed")
        verdicts.add(does_load := loads(tmp_path / "installed/demo/core.so"))
        assert (faults(files) == []) == does_load, (outer, middle, also)
    assert verdicts == {True, False}


def test_a_module_may_not_depend_on_another_being_imported_first(linked, faults):
    files = {"demo.libs/libshared.so": linked("libshared.so")}
    run_path = ["-Wl,-rpath,$ORIGIN/../demo.libs"]
    files["demo/early.abi3.so"] = linked("early.so", "libshared.so", flags=run_path)
    files["demo/late.abi3.so"] = linked("late.so", "libshared.so")
    assert faults(files, ABI3) == [
        "library: demo/late.abi3.so needs libshared.so, and no run path of its own leads to it"
    ]
    assert faults(files, ABI3, limits=Limits(100, ["libshared.so"])) == []


def test_run_paths_start_where_a_file_is_installed(linked, faults):
    files = {"demo/libshared.so": linked("libshared.so")}
    core = linked("core.so", "libshared.so", flags=["-Wl,-rpath,${ORIGIN}"])
    assert faults(files | {"demo-1.0.data/platlib/demo/core.so": core}) == []


@pytest.mark.parametrize(("attribute", "count"), [("__attribute__((weak))", 0), ("", 1)])
def test_a_forbidden_symbol_is_a_fault_unless_it_is_weak(linked, faults, attribute, count):
    linked("libc.so.6", flags=["-nostdlib"])  # As one that is too old to have the symbol.
    source = f"int __issignaling(void) {attribute};\nint f(void) {{ return __issignaling(); }}"
    files = {"demo/core.so": linked("core.so", "libc.so.6", source=source, flags=["-nostdlib"])}
    assert len(faults(files, "py3-none-manylinux_2_17_x86_64")) == count


@pytest.mark.parametrize("libc", ["libc.so", "libc.musl-x86_64.so.1"])
def test_musl_has_two_names(linked, faults, libc):
    linked(libc, flags=["-nostdlib"])
    files = {"demo/core.so": linked("core.so", libc, flags=["-nostdlib"])}
    assert faults(files, "py3-none-musllinux_1_2_x86_64") == []
    assert f"needs {libc}" in faults(files)[0]


def test_only_a_library_may_not_have_an_executable_stack(library, faults, compiler, tmp_path):
    (fault,) = faults({"demo/core.so": library(ANSWERS, "-Wl,-z,execstack")})
    assert "needs an executable stack" in fault
    # Without the header that says so, it is executable too.
    sound, stack_header = library(ANSWERS), (0x6474E551).to_bytes(4, "little")
    assert faults({"demo/core.so": sound.replace(stack_header, bytes(4))}) == [fault]
    command = [
        compiler,
        f"-specs={tmp_path}/specs",
        "-xc",
        "-",
        "-zexecstack",
        "-o",
        tmp_path / "p",
    ]
    subprocess.run(command, input="int main(void) {}", text=True, check=True)
    assert faults({"demo/program": (tmp_path / "p").read_bytes()}) == []


@pytest.mark.parametrize(
    ("tag", "modules", "fault"),
    [
        ("cp311-abi3", ["abi3"], ""),
        ("cp311-abi3", ["cpython-311-x86_64-linux-gnu"], "is for cp311 alone"),
        ("cp311-abi3", ["cpython-311-x86_64-linux-gnu", "abi3"], ""),
        ("cp313-cp313t", ["cpython-313t-x86_64-linux-gnu"], ""),
        ("cp313-cp313", ["cpython-313t-x86_64-linux-gnu"], "is for cp313t, and"),
        ("cp313-cp313t", ["cpython-313-x86_64-linux-gnu"], "is for cp313, and"),
        ("py3-none", ["cpython-311-x86_64-linux-gnu"], "is for cp311, and"),
    ],
)
def test_every_python_that_installs_it_can_import_it(library, faults, tag, modules, fault):
    files = dict.fromkeys((f"demo/core.{suffix}.so" for suffix in modules), library())
    found = faults(files, f"{tag}-manylinux_2_28_x86_64")
    assert [fault in each for each in found] == ([True] if fault else [])


def test_a_library_that_no_import_loads_must_load_too(linked, jaxci, tmp_path):
    driver = "int cuInit(int);\nint start(void) { return cuInit(0); }\n"
    linked("libcuda.so.1", source="int cuInit(int flags) { return 0; }")
    linked("libhelper.so")
    preload = "import ctypes; ctypes.CDLL(__path__[0] + '/libhelper.so', ctypes.RTLD_GLOBAL)"
    wheels = {
        "broken": {"lazy.so": linked("lazy.so", source=ASKS)},
        "broken_cuda": {"lazy.so": linked("lazy.so", "libcuda.so.1", source=driver + ASKS)},
        "incomplete": {"lazy.so": linked("lazy.so", "libcuda.so.1", "libhelper.so", source=driver)},
        "sound_cuda": {"lazy.so": linked("lazy.so", "libcuda.so.1", source=driver)},
        "prepared": {
            "__init__.py": preload,
            "libhelper.so": linked("libhelper.so"),
            "lazy.so": linked("lazy.so", source=ASKS),
        },
    }
    paths = [
        make_wheel(tmp_path, {f"{name}/{file}": data for file, data in files.items()}, name=name)
        for name, files in wheels.items()
    ]
    said = jaxci("wheel", "test", *paths, PYTHON, status=3).stdout
    verdicts = [line.split()[0] for line in said.splitlines() if ".whl under" in line]
    assert verdicts == ["FAILED", "FAILED", "FAILED", "passed", "passed"]
    assert said.count("undefined symbol: answer") == 2
