package(default_visibility = ["//visibility:public"])

constraint_setting(name = "os")

[constraint_value(
    name = name,
    constraint_setting = ":os",
) for name in "android emscripten freebsd ios linux macos none openbsd osx tvos visionos watchos windows".split(" ")]
