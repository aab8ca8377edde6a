#!/usr/bin/env bash
# Runs the benchmarks. Arguments go to `jaxci bench`, such as: ab --base main
root="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"
export JAXCI_JAX_GIT_DIR="${JAXCI_JAX_GIT_DIR:-$root}"
exec "$root/tools/jaxci" bench "$@"
