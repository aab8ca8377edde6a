"""Sets up jaxci's own environment in the cache, then runs jaxci from this checkout.

    bootstrap.py ARGUMENT...         runs jaxci
    bootstrap.py --dev COMMAND...    runs a command with the development tools on PATH

It needs nothing but Python, and parses under 3.6 so that it can say when that is too old.
Each environment is keyed by its lock file and its interpreter.
"""

import os
import sys
import zlib

ROOT = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
START = """\
import sys
sys.path.insert(0, sys.argv.pop(1))
sys.argv[0] = sys.path[0] + "/tools/jaxci"
from jaxci.cli.main import main
main()
"""


def cache_directory() -> str:
    named = os.environ.get("JAXCI_CACHE_DIR", "").strip()
    if named:
        return os.path.abspath(os.path.expanduser(named))
    base = os.environ.get("XDG_CACHE_HOME", "")
    return os.path.join(base if os.path.isabs(base) else os.path.expanduser("~/.cache"), "jaxci")


def environment_for(name: str) -> str:
    lock = f"{ROOT}/tools/locks/{name}.lock"
    with open(lock, "rb") as file:
        key = file.read() + os.fsencode(os.path.realpath(sys.executable) + sys.version)
    # Two checksums stand in for a hash, whose module would take longer to load than all of this.
    path = f"{cache_directory()}/tools/{name}-{zlib.crc32(key):08x}{zlib.adler32(key):08x}"
    if not os.path.isdir(path):
        sys.path.insert(0, f"{ROOT}/tools")
        import bootstrap_install

        bootstrap_install.install(path, lock, cache_directory())
    return path


def trust_checkout(environment: "dict[str, str]") -> None:
    """Lets pre-commit and the tests run git here, also if another user owns the checkout."""
    count = int(environment.get("GIT_CONFIG_COUNT") or 0)
    environment[f"GIT_CONFIG_KEY_{count}"] = "safe.directory"
    environment[f"GIT_CONFIG_VALUE_{count}"] = ROOT
    environment["GIT_CONFIG_COUNT"] = str(count + 1)


def main(arguments: "list[str]") -> None:
    if sys.hexversion < 0x030B0000:
        print("jaxci: error: python3 is too old. Put 3.11 or later on PATH.", file=sys.stderr)
        sys.exit(36)
    # Python has changed its own environment and signals; children get the caller's.
    with open("/proc/self/environ", "rb") as file:
        entries = [os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0")]
    environment = {name: value for name, _, value in entries if name}
    if arguments[:1] == ["--dev"]:
        tools = environment_for("jaxci-dev")
        environment["PATH"] = f"{tools}/bin:{environment.get('PATH', os.defpath)}"
        trust_checkout(environment)
        os.execvpe(arguments[1], arguments[1:], environment)
    python = f"{environment_for('jaxci')}/bin/python"
    os.execve(python, [python, "-I", "-c", START, ROOT, *arguments], environment)


if __name__ == "__main__":
    main(sys.argv[1:])
