"""A boolean command-line flag."""

bool_flag = rule(implementation = lambda _: [], build_setting = config.bool(flag = True))
