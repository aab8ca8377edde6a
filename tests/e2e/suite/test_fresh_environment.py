from support.workspaces import commit, git
from support.xla import snapshot, write

FILES = {
    "pyproject.toml": """
        build-system.requires = ["setuptools", "setuptools-scm"]
        tool.setuptools.packages = ["library"]
        tool.setuptools_scm.version_file = "library/version.py"
        [project]
        name = "library"
        dynamic = ["version"]
        optional-dependencies.test = ["portpicker"]
    """,
    "jaxci.toml": 'suite.requirements = [".[test]"]',
    ".gitignore": "/build\ngenerated.py",
    "library/__init__.py": "",
    "library/generated.py": "",
    "build/lib/library/deleted.py": "",
    "tests/it_test.py": """
        import importlib.util, portpicker
        from library import generated, version
        def test_it():
            assert version.version == "2.5"
            assert not importlib.util.find_spec("library.deleted")
    """,
}


def test_the_project_is_installed_from_a_copy_that_has_its_tags(jaxci, tmp_path):
    git(root := write(tmp_path / "project", FILES), "init", "-q")
    commit(root)
    git(root, "tag", "v2.5")
    before = snapshot(root)
    jaxci(
        "suite",
        "--fresh-env",
        "-j1",
        "--logdir",
        tmp_path / "results",
        cwd=root,
        JAXCI_JAX_VERSION="0.10.1",
    )
    assert snapshot(root) == before
