"""Reading sanitizers' reports, and running a test under compute-sanitizer."""

import os
import subprocess

import pytest

from jaxci.standalone.sanitizer_reports import essentials, findings
from jaxci.standalone.sanitizing import Sanitizing
from support import ROOT
from support.device_tools import install_script
from support.processes import Jaxci

MEMCPY = "memcpy ../../libsanitizer/tsan/tsan_interceptors.cpp:8 (libtsan.so.2.0.0+0x1)"
XLA = "xla::Enqueue(int) <null> (libjax_common.so+0x2)"
VECTOR = "std::vector<int>::push_back(int) external/cc/include/vector.h:7 (libk.so+0x3)"
KERNEL = "void k::(anonymous namespace)::Sum<float, 2>(float*) kernels/sum.cc:9 (libk.so+0x4)"
MEMCHECK = """\
========= COMPUTE-SANITIZER
========= Invalid __global__ write of size 4 bytes
=========     at void cub::Store<float>(float *)+0xd0 in /o/execroot/_main/external/cuda/cub.h:58
=========     by thread (0,0,0) in block (0,0,0)
=========     Address 0x7b3c42e0000a is out of bounds
=========     Device Frame:<unnamed>::Sum(float *)+0xd0 in /o/execroot/_main/kernels/sum.cu:62
=========     Saved host backtrace up to driver entry point at kernel launch time
=========         Host Frame: cudaLaunchKernel [0x10431d] in libk.so
=========
========= ERROR SUMMARY: 1 error
"""
INVALID_WRITE = "compute-sanitizer: Invalid __global__ write in Sum at kernels/sum.cu:62"


def stack(title, *frames):
    return f"  {title}:\n" + "".join(f"    #{n} {f}\n" for n, f in enumerate(frames)) + "\n"


def race(first, second):
    return (
        "==================\nWARNING: ThreadSanitizer: data race (pid=3)\n"
        + stack("Write of size 4 at 0x10 by thread T2", *first)
        + stack("Previous read of size 4 at 0x10 by main thread", *second)
        + stack("Location is heap block of size 4 at 0x10 allocated by thread T1", KERNEL)
    )


def causes(log):
    return [finding.cause for finding in findings(log)]


@pytest.mark.parametrize("frames", [[KERNEL], [MEMCPY, KERNEL, XLA], [VECTOR, KERNEL]])
def test_a_race_of_the_users_names_the_first_frame_in_the_workspace(frames):
    assert causes(race(frames, frames)) == [
        "ThreadSanitizer: data race in k::Sum at kernels/sum.cc:9"
    ]


@pytest.mark.parametrize("frames", [[MEMCPY, XLA], [MEMCPY, XLA, KERNEL], []])
def test_an_access_by_jaxlib_makes_no_race(frames):
    assert causes(race([KERNEL], frames)) == causes(race(frames, [KERNEL])) == []


def test_a_deadlock_is_named_by_its_first_stack():
    log = "WARNING: ThreadSanitizer: lock-order-inversion (potential deadlock) (pid=3)\n"
    log += "  Cycle in lock order graph: M0 => M1 => M0\n\n" + stack("Mutex M1 acquired", KERNEL)
    assert causes(log) == ["ThreadSanitizer: lock-order-inversion in k::Sum at kernels/sum.cc:9"]


@pytest.mark.parametrize(
    ("headline", "kind"),
    [
        ("heap-use-after-free on address 0x10 at pc 0x2 bp 0x3 sp 0x4", "heap-use-after-free"),
        ("SEGV on unknown address 0x000000000000 (pc 0x2 bp 0x3 sp 0x4 T0)", "SEGV"),
        ("attempting double-free on 0x10 in thread T0:", "attempting double-free"),
        ("memcpy-param-overlap: memory ranges [0x1,0x3) and [0x2, 0x4)", "memcpy-param-overlap"),
    ],
)
def test_an_address_error_counts_without_a_frame_of_the_users(headline, kind):
    log = f"==7==ERROR: AddressSanitizer: {headline}\n    #0 0x1 in {XLA}\n\n"
    assert causes(log + stack("allocated here", KERNEL)) != []
    assert causes(log) == [f"AddressSanitizer: {kind}"]


def test_undefined_behaviour_has_one_cause_whatever_the_values():
    line = "./kernels/sum.h:4:9: runtime error: shift exponent {} is too large for type 'int'\n"
    cause = "UndefinedBehaviorSanitizer: shift exponent N is too large for type 'int'"
    assert causes(line.format(40) + line.format(99)) == [f"{cause} at kernels/sum.h:4"] * 2


def test_a_memcheck_report_names_the_kernel_and_drops_the_hosts_frames():
    assert causes(MEMCHECK) == [INVALID_WRITE]
    assert "Host Frame" not in "".join(essentials(MEMCHECK))
    without_lines = (
        "========= Invalid __shared__ read of size 8 bytes\n=========     at f(int)+0x8\n"
    )
    assert causes(without_lines) == ["compute-sanitizer: Invalid __shared__ read in f"]


def under(tool, directory, *command):
    command = list(command)
    environment = {**os.environ, "JAXCI_TEST_SANITIZER": "cuda", "JAXCI_TEST_TOOL": str(tool)}
    sanitizing = Sanitizing(str(directory), command, environment)
    status, cause = sanitizing.ended(subprocess.call(command, env=environment) << 8)
    return status >> 8, cause


def test_the_real_compute_sanitizer_neither_hides_a_failure_nor_vouches_without_cuda(
    tmp_path, capfd
):
    """Without a driver it crashes the program, and exits with 0."""
    tool = Jaxci(ROOT)("toolchain", "compute-sanitizer").stdout.strip() + "/bin/compute-sanitizer"
    assert under(tool, tmp_path, "false") == (1, "")
    log = capfd.readouterr().err
    assert "COMPUTE-SANITIZER" in log
    assert "sanitized yes" not in log
    assert list(tmp_path.iterdir()) == []


def test_a_finding_of_compute_sanitizer_is_the_cause_though_the_test_passes(tmp_path, capfd):
    (tmp_path / "report").write_text(MEMCHECK)
    script = f"""while [ "$1" != /bin/sh ]; do
      case $1 in --log-file=*) cp {tmp_path}/report "${{1#*=}}";; esac; shift; done; "$@" """
    install_script(tmp_path, "tool", script)
    assert under(tmp_path / "tool", tmp_path, "true") == (0, INVALID_WRITE)
    assert "sanitized yes" in capfd.readouterr().err
    assert under(tmp_path / "tool", tmp_path, "sh", "-c", "exit 3") == (3, INVALID_WRITE)
