"""Planted regressions of real JAX programs. Each is caught by what is exact, or by a set time."""

import gzip
import json

BENCHMARKS = """\
import os, google_benchmark as benchmark, jax, jax.numpy as jnp
IS_HEAD = os.environ.get("SIDE") == "head"

def fusion(x):
    for _ in range(3):
        x = jnp.tanh(x) + 1
    return x

def memory(x):
    return (x, x + 1) if IS_HEAD else x + 1

def register(name, make, slower=False):
    @benchmark.register(name=name)
    @benchmark.option.use_manual_time()
    def run(state):
        x = jnp.ones((256, 256))
        while state:
            jax.block_until_ready(make()(x))
            state.set_iteration_time(3 if slower and IS_HEAD else 1)

options = {"xla_disable_hlo_passes": "fusion"} if IS_HEAD else {}
fused, grown, same = jax.jit(fusion, compiler_options=options), jax.jit(memory), jax.jit(jnp.sin)
register("fusion", lambda: fused, slower=True)
register("memory", lambda: grown)
register("recompilation", lambda: jax.jit(lambda x: jnp.sin(x)) if IS_HEAD else same)
register("host", lambda: same, slower=True)
register("fine", lambda: same)
benchmark.main()
"""


def test_each_planted_regression_is_caught_and_explained(benchmarks):
    benchmarks.change({"b.py": BENCHMARKS}, {})
    rows, why = benchmarks.ab("b.py", "--head-env=SIDE=head", status=3)
    failing = {(n.partition("/")[0], m) for (n, m), r in rows.items() if r["verdict"] == "larger"}
    assert failing == {
        ("fusion", "operation count"),
        ("fusion", "peak memory"),
        ("memory", "peak memory"),
        ("memory", "operation count"),
        ("recompilation", "recompilations"),
    }
    why = {name.partition("/")[0]: " ".join(findings) for name, findings in why.items()}
    assert why.keys() == {"fusion", "memory", "recompilation", "host"}
    assert "A fusion was lost: the same arithmetic takes 7 operations, not 1" in why["fusion"]
    assert "grew most in the outputs of jit_memory, by 256 KiB" in why["memory"]
    assert "recompiles inside the timed loop: 1 programs an iteration" in why["recompilation"]
    assert why["host"].startswith("The compiled programs are identical, so look at the runtime")

    (fusion,) = [e for e in benchmarks.comparison["explanations"] if "fusion" in e["name"]]
    assert ["operations", "1", "7"] in fusion["facts"]
    assert any(what.startswith("time of ") for what, _, _ in fusion["facts"])
    traces = [name for name in fusion["files"] if name.endswith(".trace.json.gz")]
    assert len(traces) == 2
    for name in traces:
        assert json.loads(gzip.decompress((benchmarks.results / name).read_bytes()))["traceEvents"]
    for page in ("summary.md", "report.html"):
        assert "A fusion was lost" in (benchmarks.results / page).read_text()
