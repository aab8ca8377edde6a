"""The recorded outputs are those of gold, lld, gcc 13 and CUDA 12.9, with shorter paths."""

import json
import subprocess

import pytest

from jaxci.bazel.diagnostics import EXCERPT_LINES, diagnose
from jaxci.bazel.events import Reader
from jaxci.workflows.bisect.outcomes import cause_of_build

COLLECT2 = "\ncollect2: error: ld returned 1 exit status"


@pytest.mark.parametrize(
    ("sources", "flags", "cause"),
    [
        (["int scale(); int main() { return scale(); }"], [], "undefined reference to `scale'"),
        (["int x = 1; int main() {}", "int x = 2;"], [], "multiple definition of `x'"),
        (["int main() {}"], ["-labsent"], "cannot find -labsent: No such file or directory"),
        (['#include "absent.h"'], [], "0.c:1:10: fatal error: absent.h: No such file or directory"),
    ],
)
def test_the_locked_compiler_and_linker(compiler, tmp_path, sources, flags, cause):
    names = [f"{number}.c" for number in range(len(sources))]
    for name, source in zip(names, sources, strict=True):
        (tmp_path / name).write_text(f'{source}\n#warning "error: harmless"\n')
    command = [compiler, *names, *flags]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    found = diagnose(done.stderr)
    assert found.cause == cause
    assert cause in found.excerpt
    assert "harmless" not in found.excerpt
    (tmp_path / "log").write_text(f"ERROR: BUILD:1:1: Linking failed: error: x\n{done.stderr}")
    assert "absent" in (named := cause_of_build(tmp_path / "log")) or cause in named


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        (
            "u.o:u.cc:function main: error: undefined reference to 'k::f(int)'",
            "undefined reference to 'k::f(int)'",
        ),
        (
            "ld.gold: error: b.o: multiple definition of 'f()'\n"
            "ld.gold: a.o: previous definition here",
            "multiple definition of 'f()'",
        ),
        ("ld.gold: error: cannot find -lx", "cannot find -lx"),
        (
            "ld.lld: error: undefined symbol: k::f(int)\n>>> referenced by u.cc",
            "undefined symbol: k::f(int)",
        ),
        (
            "ld.lld: error: duplicate symbol: f()\n>>> defined at a.cc\n>>> defined at b.cc",
            "duplicate symbol: f()",
        ),
        ("ld.lld: error: unable to find library -lx", "unable to find library -lx"),
        ('a.cu(1): error: identifier "nope" is undefined\n  x[0] = nope;\n         ^', ""),
        ('d.cu(1): error #177-D: variable "unused" was declared but never referenced', ""),
        ("ptxas fatal   : Unresolved extern function '_Z1fi'", ""),
        ("ptxas c.ptx, line 21; error   : Instruction 'wgmma.fence' not supported on .target", ""),
        ("nvlink error   : Undefined reference to '_Z1fi' in 'b.o'", ""),
        ("nvcc fatal   : Unsupported gpu architecture 'sm_1'", ""),
    ],
)
def test_other_tools(output, cause):
    warning = 'w.cu(2): warning #940-D: missing return\n  puts("error: no");\n'
    assert diagnose(warning + output + COLLECT2) == (cause or output.splitlines()[0], output)


def test_one_symbol_that_is_used_everywhere_does_not_crowd_out_the_next():
    uses = [f"a.cc:(.text+{n:#x}): undefined reference to `common'" for n in range(100)]
    others = [f"a.cc:(.text+0x1): undefined reference to `f{n}'" for n in range(100)]
    lines = diagnose("\n".join(uses + others)).excerpt.splitlines()
    assert lines[:2] == [uses[0], others[0]]
    assert (len(lines), lines[-1]) == (EXCERPT_LINES, "[and 82 more]")


def test_of_an_unknown_tool_the_end_is_shown():
    found = diagnose("step\n" * 100 + "ValueError: no such size\ncleaning up")
    assert found.cause == "ValueError: no such size"
    assert found.excerpt.endswith("step\nValueError: no such size\ncleaning up")


def test_an_actions_output_is_read_to_its_end_and_shows_no_credential(tmp_path):
    log = tmp_path / "stderr"
    log.write_text("noise\n" * 500_000 + "fetch: error: hunter2hunter2 was refused")
    detail = {"message": "failed", "spawn": {"code": "NON_ZERO_EXIT"}}
    action = {"stderr": {"uri": log.as_uri()}, "failureDetail": detail}
    line = json.dumps({"id": {"actionCompleted": {}}, "action": action}, separators=(",", ":"))
    (event,) = Reader(["bazel", "--action_env=API_TOKEN=hunter2hunter2"]).read(line.encode())
    assert "was refused" in event.cause
    assert "hunter2" not in repr(event)
