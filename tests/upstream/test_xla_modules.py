"""`jaxci compile` on XLA's own benchmark modules and target specs, which it fetches."""

import os

from jaxci.host.fetch import GitRemote
from support.workspaces import Results

XLA = os.environ.get("JAXCI_XLA_REMOTE", "https://github.com/openxla/xla")
REVISION = os.environ.get("XLA_REVISION", "main")
MODULES, SPECS = "xla/tools/benchmarks/hlo", "xla/backends/gpu/target_config/specs"


def test_a_maxtext_training_step_compiles_for_our_h100_and_for_xlas(jaxci, tmp_path):
    step = f"{MODULES}/nv_maxtext_1n1g_jit_train_step_before_optimization.hlo"
    (tmp_path / "xla").mkdir()
    remote = GitRemote(XLA, "the remote", os.environ, tmp_path / "xla")
    remote.check_out(remote.resolve(REVISION), tmp_path / "xla", [f"/{step}", f"/{SPECS}/"])
    jaxci("compile", f"--for=h100:8,xla/{SPECS}/h100_sxm.txtpb:8", f"xla/{step}", "--logdir=out")
    ours, xlas = (each["figures"] for each in Results(tmp_path / "out").document["programs"])
    assert ours["collectives"]["all-reduce"] == xlas["collectives"]["all-reduce"]
    assert 0.98 < ours["peak_bytes"] / xlas["peak_bytes"] < 1.02
    assert 0.98 < ours["limit_bytes"] / xlas["limit_bytes"] < 1.02
