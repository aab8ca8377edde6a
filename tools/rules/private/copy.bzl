"""Copying jaxci's own scripts into Bazel's output tree."""

def _copy(ctx):
    ctx.actions.expand_template(template = ctx.file.src, output = ctx.outputs.out, substitutions = {})

copy = rule(
    doc = """Copies a file without a sandbox.

    A source file of this repository is a link into jaxci's installation. The sandbox has an empty
    /tmp, so it could not follow that link if jaxci is installed there.
    """,
    implementation = _copy,
    attrs = {
        "src": attr.label(allow_single_file = True, mandatory = True),
        "out": attr.output(mandatory = True),
    },
)
