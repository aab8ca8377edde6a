"""`jaxci compile` against a bare script that has XLA compile the same modules."""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from bench.harness.timing import medians, row
from jaxci.config.load import load_config
from jaxci.standalone.bench import start
from jaxci.standalone.compile.targets import parse_targets
from jaxci.toolchain.python import choose_version, install_python
from jaxci.toolchain.xla_gpu import install_compiler

GPUS = "h100:8"
TRIVIAL = "HloModule m\nENTRY e { p = f32[2] parameter(0)\n ROOT r = f32[2] negate(p) }"
# It has jaxci's way of reading a module, and no dump, figures, files or reports.
BARE = """
import json, os, pathlib, runpy, sys
from jax.experimental import topologies
loader, path, spec = sys.argv[1:]
module = runpy.run_path(loader)["load"]("compiler_module").CompilerModule(pathlib.Path(path), "")
topology = topologies.get_topology_desc(platform="cuda", target_config=spec, topology="1x1x8")
code, devices, options = module.compiler_arguments(
    topology.devices[: module.partitions * module.replicas or 8])
options.env_option_overrides = [
    ("xla_gpu_autotune_level", 0), ("xla_gpu_enable_cub_radix_sort", False)]
devices[0].client.compile(code, devices, options)
os._exit(0)
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="+", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    config = load_config(os.environ, Path.cwd())
    version, spec = choose_version(config), parse_targets(GPUS, Path())[0].spec
    python = install_python(config, version, None) / "bin/python3"
    variables = {"PYTHONPATH": str(install_compiler(config, version)), "JAX_PLATFORMS": "cpu"}
    with tempfile.TemporaryDirectory() as directory:
        (trivial := Path(directory, "trivial.hlo")).write_text(TRIVIAL)

        def run(peer: str, path: Path) -> None:
            ours = ["-m", "jaxci", "compile", f"--for={GPUS}", f"--results-dir={directory}/out"]
            command = [sys.executable, *ours, str(path)]
            environment = dict(os.environ)
            if peer == "bare":
                command = [str(python), "-c", BARE, start.__file__, str(path), spec]
                environment |= variables
            subprocess.run(command, env=environment, capture_output=True, check=True)

        paths, peers = (trivial, *arguments.modules), ("bare", "jaxci")
        rivals = {f"{peer} {path}": partial(run, peer, path) for path in paths for peer in peers}
        found = medians(rivals, arguments.rounds)
    start_up = {peer: found[f"{peer} {trivial}"] for peer in peers}
    for peer in peers:
        row(f"start-up, {peer}", start_up[peer], start_up["bare"])
    for path in arguments.modules:
        net = {peer: found[f"{peer} {path}"] - start_up[peer] for peer in peers}
        for peer in peers:
            row(f"{path.name}, {peer}", net[peer], net["bare"])


if __name__ == "__main__":
    main()
