"""Gives a bzlmod workspace the `jaxci` module, and a local registry of stand-in modules.

Both are wherever jaxci is installed, so a workspace cannot name their paths. It names two configs
in its `.bazelrc` instead, and jaxci hands Bazel the rc file that defines them.
"""

import json
import os
import shlex
from pathlib import Path

from jaxci.host.cache import Cache
from jaxci.toolchain import shipped

CONFIGS = ("jaxci", "jaxci_standins")
# What Bazel 7.7.1 and 9.0.0 depend on, and each one's directory under `standins`. Bazel takes the
# highest version that anything asks for, so each gets the stand-in that is written for it.
_STANDINS = {
    ("platforms", "0.0.7"): "platforms",
    ("platforms", "0.0.9"): "platforms",
    ("platforms", "1.0.0"): "platforms",
    ("rules_cc", "0.0.11"): "rules_cc",
    ("rules_cc", "0.2.14"): "bazel9/rules_cc",
    ("rules_python", "0.22.1"): "rules_python",
    ("rules_python", "1.7.0"): "bazel9/rules_python",
    ("rules_shell", "0.6.1"): "rules_shell",
}
# The modules that they depend on, and that no C++ or Python build reads.
_EMPTY = {
    "abseil-cpp": ("20250814.1",),
    "apple_support": ("1.23.1", "1.24.2"),
    "bazel_features": ("1.30.0",),
    "buildozer": ("7.1.2", "8.2.1"),
    "protobuf": ("3.19.6", "33.4"),
    "rules_apple": ("4.1.0",),
    "rules_java": ("7.6.5", "9.0.3"),
    "rules_license": ("0.0.3", "1.0.0"),
    "rules_proto": ("4.0.0",),
    "rules_swift": ("3.1.2",),
    "zlib": ("1.3.1.bcr.3", "1.3.1.bcr.5"),
}
# The real modules also offer each rule in a file of its own, which is what buildifier writes.
_ONE_FILE_EACH = {
    "rules_cc": ("cc", ("cc_binary", "cc_library", "cc_test")),
    "rules_python": ("python", ("py_binary", "py_library", "py_test")),
    "rules_shell": ("shell", ("sh_binary", "sh_test")),
}


def rc_file(cache: Cache) -> Path:
    """Returns the rc file that defines CONFIGS, after writing the registry if it is not cached."""
    files = _registry()
    rules = shipped.directory() / "rules"
    key = json.dumps([str(rules), files], sort_keys=True)
    registry = cache.entry_path("modules", key)
    flags = [
        ("jaxci", f"--override_module=jaxci={rules}"),
        ("jaxci_standins", f"--registry={registry.as_uri()}"),
        # MODULE.bazel.lock would record this machine's paths.
        ("jaxci_standins", "--lockfile_mode=off"),
        ("jaxci_standins", "--check_direct_dependencies=off"),
    ]
    files["bazelrc"] = "".join(f"common:{name} {shlex.quote(flag)}\n" for name, flag in flags)

    def write(directory: Path) -> None:
        for name, text in files.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_text(text)

    return cache.entry("modules", key, write) / "bazelrc"


def _registry() -> dict[str, str]:
    """The files of an index registry whose modules are directories inside it."""
    modules: dict[tuple[str, str], dict[str, str]]
    modules = {(name, version): {} for name, versions in _EMPTY.items() for version in versions}
    modules |= {module: _standin(module[0], folder) for module, folder in _STANDINS.items()}
    files = {"bazel_registry.json": json.dumps({"module_base_path": "modules"})}
    for (name, version), own in modules.items():
        own["MODULE.bazel"] = f'module(name = "{name}", version = "{version}")\n'
        own["source.json"] = json.dumps({"type": "local_path", "path": f"{name}/{version}"})
        files |= {f"modules/{name}/{version}/{path}": text for path, text in own.items()}
    return files


def _standin(name: str, folder: str) -> dict[str, str]:
    root = shipped.directory() / "standins" / folder
    files = {str(p.relative_to(root)): p.read_text() for p in root.rglob("*") if p.is_file()}
    package, rules = _ONE_FILE_EACH.get(name, ("", ()))
    for rule in rules:
        files[f"{package}/{rule}.bzl"] = f'load(":defs.bzl", _rule = "{rule}")\n{rule} = _rule\n'
    if name == "platforms":
        host = ["@platforms//os:linux", f"@platforms//cpu:{os.uname().machine}"]
        files["host/constraints.bzl"] = f"HOST_CONSTRAINTS = {host}\n"
    return files
