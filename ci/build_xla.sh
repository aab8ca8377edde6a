#!/usr/bin/env bash
# Builds XLA with CUDA: the pin, or what JAXCI_XLA_COMMIT, JAXCI_XLA_GIT_DIR or JAXCI_CLONE_MAIN_XLA names.
# Arguments go to `jaxci xla build`.
root="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"
export JAXCI_JAX_GIT_DIR="${JAXCI_JAX_GIT_DIR:-$root}"
exec "$root/tools/jaxci" xla build "$@"
