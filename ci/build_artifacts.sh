#!/usr/bin/env bash
# Builds, checks and publishes wheels to JAXCI_OUTPUT_DIR. Arguments go to `jaxci wheel build`.
root="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"
export JAXCI_JAX_GIT_DIR="${JAXCI_JAX_GIT_DIR:-$root}"
exec "$root/tools/jaxci" wheel build "$@"
