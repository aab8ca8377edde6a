"""Command-line flags."""

FlagInfo = provider("A flag's value.", fields = ["value"])

def _flag(ctx):
    return [FlagInfo(value = ctx.build_setting_value)]

bool_flag = rule(implementation = _flag, build_setting = config.bool(flag = True))
string_flag = rule(implementation = _flag, build_setting = config.string(flag = True))
