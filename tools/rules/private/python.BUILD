load("@rules_python//python:defs.bzl", "py_runtime", "py_runtime_pair")
load(":report.bzl", "REPORT")

package(default_visibility = ["//visibility:public"])

LIBRARY = "lib/python%s/" % REPORT["version"]

# A sandbox links every input, so what no program imports is left out.
py_runtime(
    name = "runtime",
    bootstrap_template = "@jaxci//private:python_launcher.sh",
    files = glob(
        [
            "lib/*.so*",
            LIBRARY + "**",
        ],
        exclude = [
            "**/*.opt-?.pyc",
            "**/*.pyi",
            "**/* *",
            "**/*.dist-info/RECORD",
            "**/*.dist-info/uv_cache.json",
            LIBRARY + "config-*/**",
            LIBRARY + "ensurepip/**",
            LIBRARY + "idlelib/**",
            LIBRARY + "lib2to3/**",
            LIBRARY + "site-packages/*/**/tests/**",
            LIBRARY + "test/**",
            LIBRARY + "tkinter/**",
            LIBRARY + "turtledemo/**",
        ],
    ),
    interpreter = "bin/python" + REPORT["version"],
    python_version = "PY3",
)

py_runtime_pair(
    name = "toolchain",
    py3_runtime = ":runtime",
)
