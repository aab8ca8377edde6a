"""Stand-ins for the vendors' device tools: real programs that print what a test tells them to."""

import json
import shlex
import sys
from pathlib import Path

L4 = {"name": "NVIDIA L4", "memory.total": "23034", "compute_cap": "8.9"}
H100 = {"name": "NVIDIA H100 80GB HBM3", "memory.total": "81559", "compute_cap": "9.0"}
_USUAL = {
    "compute_mode": "Default",
    "display_active": "Disabled",
    "mig.mode.current": "[N/A]",
    "memory.used": "0",
    "driver_version": "580.65.06",
    "temperature.gpu": "34",
}


def uuid(index):
    return f"GPU-{index:x}{index:x}c0ffee-0000-4000-8000-00000000000{index:x}"


def install_script(directory, name, body):
    """Returns a PATH that finds it first."""
    directory.mkdir(exist_ok=True)
    (directory / name).write_text(f"#!/bin/bash\n{body}\n")
    (directory / name).chmod(0o755)
    return f"{directory}:/usr/bin:/bin"


def install_nvidia_smi(directory, cards, unknown_fields=()):
    """A card's `mig` lists profiles. One is lost once `directory` has a file named by its UUID."""
    cards = [{**_USUAL, "uuid": uuid(index), **card} for index, card in enumerate(cards)]
    machine = json.dumps({"cards": cards, "unknown": unknown_fields, "lost": str(directory)})
    command = shlex.join([sys.executable, "-I", "-S", __file__, machine])
    return install_script(directory, "nvidia-smi", f'exec {command} "$@"')


ACME = """
[devices.vendors.acme]
list = ["acme-smi", "-L"]
visible = "ACME_VISIBLE_DEVICES"
"""
ACME_HEALTH = 'probe = ["acme-smi", "check"]\nreset = ["acme-smi", "reset", "{id}"]\n'
_ACME_SMI = """
cd "$(dirname "$0")"
case "$1" in
  -L) cat cards ;;
  check) [[ ! -e "wedged.$ACME_VISIBLE_DEVICES" ]] || { echo no answer; exit 1; } ;;
  reset) echo "$2" >>resets; [[ -e beyond_repair ]] || rm "wedged.$2" ;;
esac
"""


def install_acme_smi(directory, listing="0\n1\n"):
    """An invented vendor's tool. A card fails its check while `directory` has `wedged.ID`."""
    path = install_script(directory, "acme-smi", _ACME_SMI)
    (directory / "cards").write_text(listing)
    return path


def _list(cards, lost):
    status = 0
    for index, card in enumerate(cards):
        if Path(lost, card["uuid"]).exists():
            print(f"Unable to determine the device handle for gpu 0000:0{index}:00.0: GPU is lost.")
            status = 255
            continue
        print(f"GPU {index}: {card['name']} (UUID: {card['uuid']})")
        for number, profile in enumerate(card.get("mig", [])):
            print(f"  MIG {profile:<11} Device  {number}: (UUID: MIG-{index}{number}aa-bb)")
    sys.exit(status)


def _nvidia_smi(machine, arguments):
    if arguments == ["-L"]:
        return _list(machine["cards"], machine["lost"])
    options = dict(argument.split("=", 1) for argument in arguments)
    fields = options["--query-gpu"].split(",")
    for field in set(fields) & set(machine["unknown"]):
        print(f'Field "{field}" is not a valid field to query.')
        sys.exit(2)
    for card in machine["cards"]:
        if options.get("--id", card["uuid"]) != card["uuid"]:
            continue
        if Path(machine["lost"], card["uuid"]).exists():
            print(f"Unable to determine the device handle for {card['uuid']}: GPU is lost.")
            sys.exit(15)
        print(", ".join(card[field] for field in fields))
    return None


if __name__ == "__main__":
    _nvidia_smi(json.loads(sys.argv[1]), sys.argv[2:])
