#!/usr/bin/env bash
# The main job on the CPU, with simulated devices, whatever else the machine has.
JAXCI_ACCELERATOR=simulated exec "$(dirname "${BASH_SOURCE[0]}")/run_bazel_test_gpu.sh" "$@"
