#!/usr/bin/env bash
# Refreshes the lock files of jaxci's own dependencies from pyproject.toml.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
compile=(tools/dev uv pip compile pyproject.toml --quiet --universal --python-version=3.11
  --generate-hashes --no-header --no-annotate)
"${compile[@]}" --upgrade --output-file=tools/locks/jaxci.lock
"${compile[@]}" --upgrade --output-file=tools/locks/jaxci-dev.lock --group=dev
