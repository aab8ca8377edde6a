#!/usr/bin/env bash
# The main job: single-accelerator Bazel tests, then multi-accelerator ones.
# Arguments go to `jaxci test`. The settings are in ci/envs/default.env.
root="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"
export JAXCI_JAX_GIT_DIR="${JAXCI_JAX_GIT_DIR:-$root}"
exec "$root/tools/jaxci" test "$@"
