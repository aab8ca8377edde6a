"""Wheels made by hand, so that they can be made wrong."""

import base64
import hashlib
import io
import tarfile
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


def make_sdist(directory, files=(), name="demo", version="1.0"):
    """Its build backend hands over the wheel that it holds. None in `files` removes a member."""
    wheel = make_wheel(directory / "held", tag="py3-none-any", name=name, version=version)
    backend = (
        f"def build_wheel(to, *_, **__): return shutil.copy({wheel.name!r}, to).split('/')[-1]"
    )
    members = {
        "PKG-INFO": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        "pyproject.toml": '[build-system]\nrequires=[]\nbuild-backend="own"\nbackend-path=["."]\n',
        "own.py": f"import shutil\n{backend}\n",
        wheel.name: wheel.read_bytes(),
        **dict(files),
    }
    path = directory / f"{name}-{version}.tar.gz"
    with tarfile.open(path, "w:gz") as archive:
        for member, text in members.items():
            if text is not None:
                data = text.encode() if isinstance(text, str) else text
                info = tarfile.TarInfo(f"{name}-{version}/{member}")
                info.size = len(data)
                archive.addfile(info, io.BytesIO(data))
    return path


def _hash(data):
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
