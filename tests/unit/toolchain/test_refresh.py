"""`jaxci lock` against a conda channel and a package index in directories."""

import hashlib
import json
import zipfile

import pytest

from jaxci.errors import UsageError
from jaxci.toolchain import lockfiles
from jaxci.toolchain.refresh import Upgrade, refresh_locks


class Registries:
    def __init__(self, root, configure):
        self.root, self.configure, self.records = root, configure, {}
        (root / "wheels").mkdir()
        for name in ("python", "base"):
            self.publish(name, "3.11" if name == "python" else "1")
        self.publish("tool", "1", "base")

    def publish(self, name, version, *depends):
        """Adds a release to both."""
        digest = hashlib.sha256(f"{name}{version}".encode()).hexdigest()
        self.records[f"{name}-{version}-0.conda"] = {
            "name": name,
            "version": version,
            "build": "0",
            "build_number": 0,
            "depends": depends,
            "sha256": digest,
            "subdir": "noarch",
        }
        for subdir, records in (("noarch", self.records), (lockfiles.host_platform(), {})):
            (self.root / "channel" / subdir).mkdir(parents=True, exist_ok=True)
            index = json.dumps({"packages.conda": records})
            (self.root / "channel" / subdir / "repodata.json").write_text(index)
        with zipfile.ZipFile(self.root / f"wheels/{name}-{version}-py3-none-any.whl", "w") as wheel:
            lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
            lines += [f"Requires-Dist: {other}" for other in depends]
            wheel.writestr(f"{name}-{version}.dist-info/METADATA", "\n".join(lines))
            wheel.writestr(f"{name}-{version}.dist-info/RECORD", "")
            wheel.writestr(f"{name}-{version}.dist-info/WHEEL", "Wheel-Version: 1.0")

    def lock(self, *wanted, **upgrade):
        """Returns the locked versions, which must be the same in both kinds of lock file."""
        config = self.configure(
            f"[toolchain]\npython_versions = ['3.11']\nrequirements = {list(wanted)}\n"
            f"conda.tools = {list(wanted)}",
            JAXCI_CONDA_CHANNEL=(self.root / "channel").as_uri(),
            UV_FIND_LINKS=self.root / "wheels",
            UV_OFFLINE="1",
        )
        self.changed = [path.name for path in refresh_locks(config, Upgrade(**upgrade))]
        packages = lockfiles.read_packages(lockfiles.conda_lock(config, "tools"))
        pins = lockfiles.pinned_versions(lockfiles.requirements_lock(config, "3.11", None))
        assert pins == dict(package.identity()[:2] for package in packages)
        return pins


@pytest.fixture
def registries(tmp_path, configure):
    """Version 1 of `tool` and `base` is locked, and version 2 of both has come out since."""
    registries = Registries(tmp_path, configure)
    assert registries.lock("tool") == {"tool": "1", "base": "1"}
    registries.publish("base", "2")
    registries.publish("tool", "2", "base")
    return registries


def test_a_newer_release_changes_nothing(registries):
    assert registries.lock("tool") == {"tool": "1", "base": "1"}
    assert registries.changed == []


def test_only_what_a_requirement_rules_out_changes(registries):
    assert registries.lock("tool>=2") == {"tool": "2", "base": "1"}
    registries.publish("extra", "1", "base >=2")
    assert registries.lock("tool", "extra") == {"tool": "2", "base": "2", "extra": "1"}
    assert registries.lock("base") == {"base": "2"}


def test_an_upgrade_is_of_one_package_or_all(registries):
    assert registries.lock("tool", packages=("Base",)) == {"tool": "1", "base": "2"}
    assert registries.lock("tool", everything=True) == {"tool": "2", "base": "2"}
    with pytest.raises(UsageError, match="named absent"):
        registries.lock("tool", packages=("absent",))


def test_lock_files_that_git_checked_out_with_crlf_keep_their_versions(registries, tmp_path):
    for path in (tmp_path / "tools/locks").iterdir():
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b" \r\n"))
    assert registries.lock("tool") == {"tool": "1", "base": "1"}
    assert registries.changed == []


def test_a_projects_build_requirements_are_locked_and_kept(registries, tmp_path):
    def lock(requirement):
        (tmp_path / "pyproject.toml").write_text(f"build-system.requires = ['{requirement}']")
        config = registries.configure(
            "wheels.artifacts.demo.project = '.'",
            JAXCI_HERMETIC_PYTHON_VERSION="3.11",
            UV_FIND_LINKS=tmp_path / "wheels",
            UV_OFFLINE="1",
        )
        refresh_locks(config, Upgrade())
        return lockfiles.pinned_versions(tmp_path / "tools/locks/build-demo-3.11.lock")["tool"]

    assert [lock("tool==1"), lock("tool"), lock("tool>1")] == ["1", "1", "2"]


def test_a_python_without_requirements_gets_its_empty_lock_file(registries, tmp_path):
    (tmp_path / "tools/locks/requirements-3.11.lock").unlink()
    channel = (tmp_path / "channel").as_uri()
    config = registries.configure(
        "toolchain.python_versions = ['3.11']", JAXCI_CONDA_CHANNEL=channel
    )
    assert [path.name for path in refresh_locks(config, Upgrade())] == ["requirements-3.11.lock"]
