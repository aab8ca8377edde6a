"""HLO and StableHLO files as benchmarks."""

from support.xla import write

PRODUCT = """\
HloModule product
ENTRY main {
  x = f32[64,64] parameter(0)
  rows = s32[8] parameter(1)
  root = f32[64,64] sqrt(x)
  y = f32[64,64] dot(root, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  ROOT taken = f32[8,64] gather(y, rows), offset_dims={1}, collapsed_slice_dims={0},
    start_index_map={0}, index_vector_dim=1, slice_sizes={1,64}
}
"""
PARTITIONED = """\
HloModule partitioned, input_output_alias={ {}: (0, {}) }
ENTRY main {
  x = bf16[16,8] parameter(0), sharding={devices=[2,1]<=[2]}
  ROOT y = bf16[16,8] add(x, x), sharding={devices=[2,1]<=[2]}
}
"""
GATHER = """\
ENTRY main {
  x = f64[2] parameter(0)
  ROOT all = f64[8] all-gather(x), dimensions={0}, replica_groups={}
}
"""
STABLEHLO = """\
func.func @main(%x: tensor<4xf32>, %p: tensor<i1>) -> tensor<4xf32> {
  %0 = stablehlo.log %x : tensor<4xf32>
  return %0 : tensor<4xf32>
}
"""
# Adding 1e8 loses x, unless XLA's simplifier cancels it first.
CANCELLING = """\
ENTRY main {
  x = f32[64] parameter(0)
  big = f32[] constant(1e8)
  bigs = f32[64] broadcast(big), dimensions={}
  sum = f32[64] add(x, bigs)
  ROOT y = f32[64] subtract(sum, bigs)
}
"""


def test_modules_run_with_valid_inputs_on_the_devices_that_they_are_for(benchmarks):
    files = {"a.hlo": PRODUCT, "b.hlo": PARTITIONED, "c.hlo": GATHER}
    write(benchmarks.root, files)
    (benchmarks.root / "d.mlir").write_bytes(f"\ufeff{STABLEHLO}".replace("\n", " \r\n").encode())
    found = benchmarks.run(*files, "d.mlir")
    assert all(each["processes"][0]["compile_seconds"] > 0 for each in found.values())
    assert {name: each["compiled"]["outputs"] for name, each in found.items()} == {
        name: {"elements": count, "not_finite": 0}
        for name, count in {"a.hlo": 512, "b.hlo": 128, "c.hlo": 4 * 8, "d.mlir": 4}.items()
    }
    assert found["b.hlo"]["compiled"]["programs"][0]["argument_bytes"] == 8 * 8 * 2


def test_a_file_that_does_not_parse_is_named_with_the_place(benchmarks):
    broken = {
        "a.hlo": PRODUCT.replace("sqrt", "root"),
        "b.mlir": STABLEHLO.replace("log %x", "log %y"),
    }
    write(benchmarks.root, broken)
    assert "a.hlo:5:21: expects opcode" in benchmarks.jaxci("bench", "a.hlo", status=2).stderr
    assert "b.mlir:2:22: use of undeclared" in benchmarks.jaxci("bench", "b.mlir", status=2).stderr
    (benchmarks.root / "c.hlo").write_text(PRODUCT, "utf-16")
    assert "c.hlo: it is not UTF-8" in benchmarks.jaxci("bench", "c.hlo", status=2).stderr


def test_another_answer_is_no_win(benchmarks):
    benchmarks.change({"sum.hlo": CANCELLING}, {})
    flags = "--head-env=XLA_FLAGS=--xla_disable_hlo_passes=algsimp"
    rows, _ = benchmarks.ab("sum.hlo", flags, status=3)
    assert rows["sum.hlo", "outputs"]["verdict"] == "wrong answer"
    assert "differs from the base's in 64 of 64" in rows["sum.hlo", "outputs"]["message"]
