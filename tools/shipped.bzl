"""The files under tools/ that jaxci's wheel ships. A glob would stop at their BUILD files."""

def _shipped(ctx):
    tools = ctx.workspace_root.get_child("tools")
    folders = [tools.get_child(name) for name in ("locks", "rules", "standins")]
    for _ in range(10):  # Starlark has no recursion.
        entries = [entry for folder in folders for entry in folder.readdir(watch = "yes")]
        folders = [entry for entry in entries if entry.is_dir and entry.basename != "__pycache__"]
        for entry in entries:
            if not entry.is_dir:
                ctx.symlink(entry, "shipped%s.shipped" % str(entry).removeprefix(str(tools)))
    ctx.file("BUILD", 'filegroup(name = "files", srcs = glob(["shipped/**"]), visibility = ["//visibility:public"])')

shipped_files = repository_rule(implementation = _shipped)
