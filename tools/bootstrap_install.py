"""The slow half of bootstrap.py: gets uv, then has it install a lock file."""

import fcntl
import glob
import hashlib
import html
import importlib.util
import io
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import urllib.parse
import urllib.request
import zipfile
from pathlib import Path
from typing import NoReturn

_INTERRUPTED, _REMOTE, _MACHINE = 8, 34, 36


def install(destination: str, lock: str, cache: str) -> None:
    """Builds the environment beside `destination`, and publishes it by rename."""
    parent, name = os.path.split(destination)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        os.makedirs(parent, exist_ok=True)
        with open(f"{parent}/.{name}.lock", "w") as guard:
            fcntl.flock(guard, fcntl.LOCK_EX)
            if os.path.isdir(destination):
                return
            for abandoned in Path(parent).glob(f".{name}.*.partial"):
                shutil.rmtree(abandoned, ignore_errors=True)
            with tempfile.TemporaryDirectory(".partial", f".{name}.", parent) as scratch:
                _build(scratch, lock, cache)
                os.rename(f"{scratch}/env", destination)
    except KeyboardInterrupt:
        _fail(_INTERRUPTED, "interrupted")
    except OSError as error:
        _fail(_MACHINE, f"cannot write the cache: {error}\nSet JAXCI_CACHE_DIR to another place.")


def _build(scratch: str, lock: str, cache: str) -> None:
    print(f"jaxci: setting up in {cache}", file=sys.stderr)
    pin = re.search(r"^uv==.*(?:\n\s+--hash.*)+", Path(lock).read_text(), re.MULTILINE)
    if not pin:
        _fail(_MACHINE, f"{lock} does not pin uv. Restore it from git.")
    uv, env = _get_uv(scratch, pin[0]), f"{scratch}/env"
    variables = {"UV_SYSTEM_CERTS": "1", **os.environ, "UV_CACHE_DIR": f"{cache}/uv"}
    if index := os.environ.get("PIP_INDEX_URL"):
        variables.setdefault("UV_DEFAULT_INDEX", index)
    _run([uv, "venv", "-q", "--no-project", "--relocatable", "-p", sys.executable, env], variables)
    options = ["--require-hashes", "--only-binary=:all:", "--compile-bytecode"]
    _run([uv, "pip", "sync", "-p", f"{env}/bin/python", *options, lock], variables)


def _get_uv(scratch: str, pin: str) -> str:
    pip = _find_pip()
    if not pip:
        return _download_uv(scratch, pin)
    Path(scratch, "uv.txt").write_text(pin)
    options = ["-q", "--no-cache-dir", "--disable-pip-version-check", "--require-hashes"]
    download = ["download", *options, "--only-binary=:all:", "-r", f"{scratch}/uv.txt"]
    _run([sys.executable, *pip, *download, "-d", scratch], dict(os.environ))
    return _extract_uv(next(Path(scratch).glob("uv-*.whl")).read_bytes(), scratch)


def _find_pip() -> list[str]:
    """The interpreter's arguments that start pip, installed or as ensurepip's wheel."""
    if subprocess.run([sys.executable, "-m", "pip", "-V"], capture_output=True).returncode == 0:
        return ["-m", "pip"]
    wheels = glob.glob("/usr/share/python*-wheels/pip-*.whl")
    if (ensurepip := importlib.util.find_spec("ensurepip")) and ensurepip.origin:
        wheels += map(str, Path(ensurepip.origin).parent.glob("_bundled/pip-*.whl"))
    return [f"{wheels[-1]}/pip"] if wheels else []


def _download_uv(scratch: str, pin: str) -> str:
    """Takes uv's wheel straight from an index, for a Python that has no pip at all."""
    index = os.environ.get("PIP_INDEX_URL") or os.environ.get("UV_DEFAULT_INDEX")
    if not index:
        _fail(
            _MACHINE,
            "this Python has neither pip nor ensurepip.\nInstall one (Debian and Ubuntu: "
            "`apt install python3-venv`), or set PIP_INDEX_URL to a Python package index.",
        )
    page = f"{index.rstrip('/')}/uv/"
    wanted = f"uv-{re.split(r'[= ]+', pin)[1]}-py3-none-manylinux_2_\\d+_{os.uname().machine}"
    try:
        links = re.findall(f'href="([^"]*{wanted}[^"]*)"', _fetch(page).decode())
        wheel = _fetch(urllib.parse.urljoin(page, html.unescape(links[0])))
    except (OSError, ValueError, IndexError) as error:
        _fail(_REMOTE, f"cannot get uv from the index ({type(error).__name__}). Check its URL.")
    if hashlib.sha256(wheel).hexdigest() not in pin:
        _fail(_REMOTE, "the index's uv does not have the locked hash. Use another index.")
    return _extract_uv(wheel, scratch)


def _fetch(url: str) -> bytes:
    with urllib.request.urlopen(url, timeout=120) as response:
        return bytes(response.read())


def _extract_uv(wheel: bytes, scratch: str) -> str:
    with zipfile.ZipFile(io.BytesIO(wheel)) as archive:
        member = next(name for name in archive.namelist() if name.endswith("/scripts/uv"))
        program = archive.extract(member, scratch)
    os.chmod(program, 0o755)
    return program


def _run(command: list[str], variables: dict[str, str]) -> None:
    # Standard input and output belong to the command that the user is waiting for.
    status = subprocess.call(command, env=variables, stdin=subprocess.DEVNULL, stdout=sys.stderr)
    if status:
        _fail(_REMOTE, "set-up failed; see above.\nCheck the network, or set PIP_INDEX_URL.")


def _fail(status: int, message: str) -> NoReturn:
    print(f"jaxci: error: {message}", file=sys.stderr)
    sys.exit(status)
