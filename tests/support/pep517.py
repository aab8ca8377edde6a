"""A small setuptools project with a C++ extension, which is built without Bazel."""

import json

from support.xla import write

SOURCE = """
    #include <Python.h>
    #include <filesystem>
    static PyObject *stem(PyObject *, PyObject *path) {
      return PyUnicode_FromString(std::filesystem::path(PyUnicode_AsUTF8(path)).stem().c_str());
    }
    static PyMethodDef methods[] = {{"stem", stem, METH_O, __FILE__}, {}};
    static PyModuleDef module = {PyModuleDef_HEAD_INIT, "core", nullptr, -1, methods};
    PyMODINIT_FUNC PyInit_core() { return PyModule_Create(&module); }
"""
SETUP = """
import os, subprocess
from setuptools import Extension, setup
{before}
extension = Extension("demo.core", [{source!r}], {options})
setup(name="demo", packages=["demo"], ext_modules=[extension], {version})
"""
ARTIFACT = '[wheels.artifacts.demo]\nproject = "."\n'


def write_project(root, settings="", before="", options="", version="version='1.0'", c=None):
    """`c` is the source of an extension in C, which compiles faster."""
    source = "core.cc" if c is None else "core.c"
    files = {
        "jaxci.toml": ARTIFACT + settings,
        "setup.py": SETUP.format(before=before, options=options, version=version, source=source),
        source: SOURCE if c is None else c,
        "demo/__init__.py": "",
    }
    return write(root, files)


def published(root):
    """The manifest's entries, which must be the wheels that are there."""
    path = root / "dist/manifest.json"
    entries = json.loads(path.read_text())["wheels"] if path.exists() else {}
    assert sorted(entries) == sorted(wheel.name for wheel in root.glob("dist/*.whl"))
    return entries
