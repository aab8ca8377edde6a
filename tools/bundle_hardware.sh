#!/usr/bin/env bash
# Makes the bundle that `python3 tests/hardware` needs on a machine with no network.
root="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"
PYTHONPATH="$root:$root/tests" exec "$root/tools/dev" python -m hardware.bundle "$@"
