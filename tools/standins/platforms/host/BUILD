load(":constraints.bzl", "HOST_CONSTRAINTS")  # jaxci writes it for the machine.

platform(
    name = "host",
    constraint_values = HOST_CONSTRAINTS,
    visibility = ["//visibility:public"],
)
