"""A flag that Bazel accepts, and that nothing reads."""

ignored_flag = rule(implementation = lambda _: [], build_setting = config.bool(flag = True))
