#!/usr/bin/env bash
# Runs the nightly steps of jaxci.toml. Arguments go to `jaxci nightly`.
root="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"
export JAXCI_JAX_GIT_DIR="${JAXCI_JAX_GIT_DIR:-$root}"
exec "$root/tools/jaxci" nightly "$@"
