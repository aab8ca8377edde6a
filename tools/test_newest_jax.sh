#!/usr/bin/env bash
# Runs the tests that use a real JAX on its newest release. Arguments go to pytest.
exec "$(dirname "${BASH_SOURCE[0]}")/test" --jax=latest tests/e2e tests/upstream/test_jax_release.py "$@"
