"""Wheels made by hand, so that they can be made wrong."""

import base64
import hashlib
import zipfile

from packaging.tags import parse_tag

LINUX = "py3-none-manylinux_2_28_x86_64"


def make_wheel(directory, files=(), tag=LINUX, name="demo", version="1.0", after=(), requires=""):
    """`after` replaces or, with None, removes members once RECORD is written."""
    info = f"{name}-{version}.dist-info"
    tags = "".join(f"Tag: {one}\n" for one in parse_tag(tag))
    members = {
        f"{name}/__init__.py": f"__version__ = {version!r}\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\n{tags}",
        **dict(files),
    }
    members = {k: v.encode() if isinstance(v, str) else v for k, v in members.items()}
    lines = [f"{k},sha256={_hash(data)},{len(data)}\n" for k, data in members.items()]
    members[f"{info}/RECORD"] = "".join([*lines, f"{info}/RECORD,,\n"])
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / f"{name}-{version}-{tag}.whl"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for member, data in (members | dict(after)).items():
            if data is not None:
                archive.writestr(zipfile.ZipInfo(member), data)
    return path


def _hash(data):
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
