load(":copy.bzl", "copy")

exports_files(["python_launcher.sh"])

[
    copy(
        name = script,
        src = script + ".py",
        out = "copies/" + script + ".py",
        visibility = ["//visibility:public"],
    )
    for script in [
        "make_wheel",
        "test_main",
    ]
]
