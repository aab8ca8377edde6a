#!/usr/bin/env bash
# Runs a pytest suite against a backend: by default [suite] in jaxci.toml, with its golden list.
# Arguments go to `jaxci suite`, such as: --jax-tests --plugin ext=libext.so --expected golden.txt
root="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"
export JAXCI_JAX_GIT_DIR="${JAXCI_JAX_GIT_DIR:-$root}"
exec "$root/tools/jaxci" suite "$@"
