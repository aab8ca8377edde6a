from support.processes import Jaxci
from support.workspaces import Results, copy_fixture_workspace

# Each takes 60% of the card, and waits until the other has tried to as well.
_HUNGRY = """
    import pathlib, sys, time
    import jax.numpy as jnp

    def eat(name):
        state = pathlib.Path({state!r})
        try:
            x = jnp.ones(({mib}, 1 << 18)).block_until_ready()
        finally:
            (state / (name + ".tried")).touch()
            deadline = time.time() + 60
            while len(list(state.glob("*.tried"))) < 2 and time.time() < deadline:
                time.sleep(0.1)
        assert x.device.platform == "gpu"

    if __name__ == "__main__":
        eat(sys.argv[1])
"""


def hungry(gpu, state):
    return _HUNGRY.format(state=str(state), mib=gpu.memory * 6 // 10)


def interferences(results):
    attempts = [attempt for test in results.tests.values() for attempt in test["attempts"]]
    return [attempt["interference"] for attempt in attempts if attempt.get("interference")]


def test_a_suite_reruns_alone_what_ran_out_of_shared_memory(gpu):
    gpu.write("hungry.py", hungry(gpu, gpu.root))
    for name in "ab":
        gpu.write(f"{name}_test.py", f"import hungry\ndef test_it(): hungry.eat({name!r})")
    gpu.jaxci("suite", ".", "--jobs", 2)
    results = Results(gpu.root / "test-artifacts")
    assert set(results.outcomes.values()) == {"passed"}
    assert interferences(results) == ["memory"]


def test_an_illegal_address_fails_one_test_and_not_those_after_it(gpu):
    gpu.write(
        "poison_test.py",
        """
        import ctypes
        import jax.numpy as jnp

        PTX = b'''.version 7.0
        .target sm_70
        .address_size 64
        .visible .entry stray() { .reg .u64 a; mov.u64 a, 8; st.global.u32 [a], 1; ret; }'''

        def test_before():
            assert jnp.ones(3).sum() == 3

        def test_stray_write():
            jnp.ones(3).block_until_ready()
            cuda = ctypes.CDLL("libcuda.so.1")
            context, module, kernel = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
            cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
            cuda.cuCtxSetCurrent(context)
            cuda.cuModuleLoadData(ctypes.byref(module), PTX)
            cuda.cuModuleGetFunction(ctypes.byref(kernel), module, b"stray")
            cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, None, None, None)
            assert jnp.ones(4).sum() == 4 and cuda.cuCtxSynchronize() == 0

        def test_after():
            assert jnp.ones(5).sum() == 5
        """,
    )
    gpu.jaxci("suite", ".", "--jobs", 1, status=3)
    results = Results(gpu.root / "test-artifacts")
    failed = [id for id, outcome in results.outcomes.items() if outcome != "passed"]
    assert failed == ["poison_test.py::test_stray_write"]
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in results.log(failed[0])


def test_bazel_tests_reach_the_card_from_the_sandbox(gpu):
    root, state = copy_fixture_workspace(gpu.root / "workspace"), gpu.root / "state"
    state.mkdir()
    gpu.write("state/hungry.py", hungry(gpu, state))
    (root / "act.sh").write_text(f'#!/bin/sh\nexec {gpu.python} {state}/hungry.py "$1"\n')
    (root / "gpu").mkdir()
    (root / "gpu/BUILD").write_text(
        'load("//:defs.bzl", "act")\nact("a")\nact("b")\nact("c", tags = ["multiaccelerator"])'
    )
    jaxci = Jaxci(root, **gpu.jaxci.environment, JAXCI_BAZEL_OUTPUT_BASE=gpu.root / "output")
    command = ["test", "//gpu:all", "--", f"--sandbox_writable_path={state}"]
    command += [f"--sandbox_add_mount_pair={state}", "--test_env=LD_LIBRARY_PATH"]
    try:
        jaxci(*command)
    finally:
        jaxci("bazel", "clean", "--expunge")
    results = Results(root / "test-artifacts")
    assert results.outcomes == {"//gpu:a": "passed", "//gpu:b": "passed", "//gpu:c": "skipped"}
    assert results.last("//gpu:a")["devices"] == [gpu.uuid]
    assert interferences(results) == ["memory"]
