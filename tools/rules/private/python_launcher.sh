#!/bin/sh
# Starts a Python target. Bazel fills in the words between percent signs. Its own launcher
# would start with the host's python3, and keep the host's PYTHONPATH and user site.
runfiles="$0.runfiles"
[ -d "$runfiles" ] || runfiles="${RUNFILES_DIR:-${TEST_SRCDIR:-}}"
runfiles="$(cd "$runfiles" && pwd)" || exit 1

python='%python_binary%' main='%main%' imports='%imports%:'
# shellcheck disable=SC2194
case '%stage2_bootstrap%' in
  %*) ;;
  # Recent rules_python has a program of its own that sets the imports up and runs the main file.
  *) python="${python:-%python_binary_actual%}" main='%stage2_bootstrap%' imports='' ;;
esac

PYTHONPATH="$runfiles/%workspace_name%"
while [ -n "${imports%:}" ]; do
  PYTHONPATH="$PYTHONPATH:$runfiles/${imports%%:*}"
  imports="${imports#*:}"
done
# `jaxci bench` drives a benchmark through a sitecustomize in this directory.
PYTHONPATH="$PYTHONPATH${JAXCI_BENCH_HOOK:+:$JAXCI_BENCH_HOOK}"
# Through another, `jaxci test` learns which JAX ran, and on which backend.
PYTHONPATH="$PYTHONPATH${JAXCI_TEST_HOOK:+:$JAXCI_TEST_HOOK}"
unset PYTHONHOME
export PYTHONPATH PYTHONNOUSERSITE=1 PYTHONSAFEPATH=1 PYTHONDONTWRITEBYTECODE=1
export RUNFILES_DIR="$runfiles"
exec "$runfiles/$python" "$runfiles/$main" "$@"
