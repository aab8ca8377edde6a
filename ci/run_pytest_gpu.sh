#!/usr/bin/env bash
# Tests the project in a clean environment with the JAX that JAXCI_JAX_VERSION names.
# Arguments go to `jaxci suite`.
root="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"
export JAXCI_JAX_GIT_DIR="${JAXCI_JAX_GIT_DIR:-$root}"
exec "$root/tools/jaxci" suite --fresh-env "$@"
