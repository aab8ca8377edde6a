import pytest

from jaxci.model import Outcome
from jaxci.results.causes import cause_of, family_of


def cause(message, output=""):
    return cause_of(Outcome.FAILED, message, output)


@pytest.mark.parametrize(
    ("template", "values"),
    [
        ("TypeError: cannot add {}", ["f32[3,4]{1,0}", "bf16[]", "complex64[2]"]),
        ("Error: bad operand {}", ["tensor<3x4xf32>", "tensor<complex<f64>>"]),
        ("ValueError: shapes {} differ", ["(3, 4)", "(5,)", "()"]),
        ("Error: cannot add {}", ["float32", "uint8", "bfloat16", "float8_e4m3fn", "bool"]),
        ("Error: buffer at {} is gone", ["0x7f3a12", "0xdeadbeef"]),
        ("OSError: cannot open {}", ["/tmp/a1/x.mlir", "/var/other.so:12", "build/x.so"]),
        ("AssertionError: \nNot equal to tolerance rtol={}\nMismatch", ["1e-06", "0.5"]),
    ],
)
def test_what_varies_from_test_to_test_is_left_out(template, values):
    assert len({cause(template.format(value)) for value in values}) == 1


def test_different_causes_stay_apart():
    messages = [
        "TypeError: cannot add",
        "ValueError: cannot add",
        "AssertionError: \nArrays are not equal",
        "AssertionError: \nNot equal to tolerance",
        "JaxRuntimeError: NOT_FOUND: it",
        "JaxRuntimeError: INVALID_ARGUMENT: it",
    ]
    assert len({family_of(cause(message)) for message in messages}) == len(messages)


def test_native_stderr_tells_apart_errors_that_say_nothing():
    outputs = [
        f"noise\n/a/b.mlir:3:1: error: failed to legalize 'mhlo.{op}'\n" for op in ("a", "b")
    ]
    causes = {cause("JaxRuntimeError: INTERNAL: compilation failed", out) for out in outputs}
    assert len(causes) == 2
    assert len(set(map(family_of, causes))) == 1


def test_an_aborts_cause_is_what_stood_before_the_stacks():
    stacks = "*** SIGABRT received ***\n  @ 0x7f7e (unknown)\nFatal Python error: Aborted\n"
    assert cause_of(Outcome.CRASHED, "killed", f"no such op\n{stacks}") == "killed: no such op"


def test_a_silent_crash_is_placed_by_its_python_frame():
    stack = (
        'Current thread 0x1 (most recent call first):\n  File "/a/compiler.py", line 3 in load\n'
    )
    assert cause_of(Outcome.CRASHED, "killed by SIGSEGV", stack) == (
        "killed by SIGSEGV in compiler.py:load"
    )


@pytest.mark.parametrize(
    "template",
    [
        "RuntimeError: UNIMPLEMENTED: unsupported element type {}",
        "Error: {} is not supported on device 3",
        "NotImplementedError: no kernel for {}",
        "TypeError: unsupported type in {}[3,4]{{1,0}}",
        "Error: element type of tensor<3x{}> is not implemented",
    ],
)
def test_a_dtype_that_is_the_cause_is_kept_within_one_family(template):
    causes = {dtype: cause(template.format(dtype)) for dtype in ("f64", "bf16", "pred")}
    assert all(dtype in text for dtype, text in causes.items())
    assert len(set(map(family_of, causes.values()))) == 1


@pytest.mark.parametrize(
    "tag",
    [
        "[XYZ ERROR]",
        "[xyz] ERROR:",
        "[xyz]",
        "XYZ_ERROR:",
        "[2026-01-02 03:04:05.678] [xyz] [error]",
        "2026-01-02 03:04:05 | FATAL | compiler.cc:12 |",
        "\x1b[31m[E]\x1b[0m",
    ],
)
def test_a_plugins_own_error_line_is_the_cause(tag):
    output = (
        f"{tag} unsupported op: stablehlo.sort\n{tag} compilation failed\n"
        "[XYZ INFO] 1 error so far\n[XYZ WARNING] failed to cache\nplain words\n"
    )
    assert cause("RuntimeError: INTERNAL: compilation failed", output).endswith("stablehlo.sort")
