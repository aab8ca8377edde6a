"""A small repository with XLA's shape, and repositories that pin it as JAX does."""

import base64
import hashlib
import shutil
import textwrap

from support import FIXTURES
from support.workspaces import commit, copy_fixture_workspace, git

LINES = "".join(f"line {number}\n" for number in range(1, 21))


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(textwrap.dedent(text))
    return root


def snapshot(root):
    files = [path for path in root.rglob("*") if path.is_file() and not path.is_symlink()]
    return {str(path.relative_to(root)): path.read_bytes() for path in files}


def patch_of(old, new, before, after, name="xla/lines.txt"):
    header = f"Why it exists.\n\n--- a/{name}\n+++ b/{name}\n"
    return f"{header}@@ -4,3 +4,3 @@\n {before}\n-{old}\n+{new}\n {after}\n"


FIVE = patch_of("line 5", "five", "line 4", "line 6")
TEN = patch_of("line 10", "ten", "line 9", "line 11")


class Upstream:
    """Both patches apply to `pinned`. `merged` has the first; main conflicts with the second."""

    def __init__(self, directory):
        self.root = copy_fixture_workspace(directory / "xla")
        self.archives = directory / "archives"
        self.archives.mkdir()
        for name in ("bad", "good", "leases"):
            shutil.rmtree(self.root / name)
        (self.root / "jaxci.toml").unlink()
        shutil.copytree(FIXTURES / "xla", self.root, dirs_exist_ok=True)
        workspace = self.root / "WORKSPACE"
        workspace.write_text(f'workspace(name = "xla")\n{workspace.read_text()}')
        git(self.root, "init", "-qb", "main")
        self.pinned = self.commit(LINES)
        self.merged = self.commit(LINES.replace("line 5\n", "five\n"))
        self.main = self.commit(LINES.replace("line 5\n", "five\n").replace("line 10", "X"))

    def commit(self, lines):
        (self.root / "xla/lines.txt").write_text(lines)
        name = commit(self.root)
        output = f"--output={self.archives / name}.tar.gz"
        git(self.root, "archive", f"--prefix=xla-{name}/", output, name)
        return name

    def sha256(self, name):
        return hashlib.sha256((self.archives / f"{name}.tar.gz").read_bytes()).hexdigest()

    def integrity(self, name):
        return f"sha256-{base64.b64encode(bytes.fromhex(self.sha256(name))).decode()}"

    def pin_in(self, root, name=None):
        """Writes a live pin with both patches, and a dormant one with none."""
        name, url = name or self.pinned, self.archives.as_uri()
        workspace = root / "WORKSPACE"
        existing = workspace.read_text() if workspace.exists() else ""
        files = {
            "WORKSPACE": f'{existing}load("//third_party/xla:workspace.bzl", "repo")\nrepo()\n',
            "third_party/xla/BUILD": "",
            "third_party/xla/five.patch": FIVE,
            "third_party/xla/ten.patch": TEN,
            "third_party/xla/revision.bzl": f"""\
                # XLA_COMMIT = "{"0" * 40}"
                XLA_COMMIT = "{name}"  # é
                XLA_SHA256 = '{self.sha256(name)}'
                """,
            "third_party/xla/workspace.bzl": f"""\
                load("@bazel_tools//tools/build_defs/repo:http.bzl", "http_archive")
                load(":revision.bzl", checksum = "XLA_SHA256", "XLA_COMMIT")

                def repo():
                    http_archive(
                        name = "xla",
                        sha256 = checksum,
                        strip_prefix = "xla-" + XLA_COMMIT,
                        urls = ["{url}/{{commit}}.tar.gz".format(commit = XLA_COMMIT)],
                        patch_args = ["-p1"],
                        patches = [
                            # "//third_party/xla:temporary.patch
                            "//third_party/xla:five.patch",  # Sent upstream.
                            "//third_party/xla:ten.patch",
                        ],
                    )
                """,
            "MODULE.bazel": f"""\
                bazel_dep(name = "xla")
                archive_override(
                    module_name = "xla",
                    integrity = "{self.integrity(name)}",
                    strip_prefix = "xla-{name}",
                    urls = ["{url}/{name}.tar.gz"],
                )
                """,
        }
        if not (root / ".bazelrc").exists():
            files[".bazelrc"] = "common --noenable_bzlmod\ncommon:bzlmod --enable_bzlmod\n"
        return write(root, files)
