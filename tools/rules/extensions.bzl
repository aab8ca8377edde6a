"""The hermetic toolchain, for a MODULE.bazel file."""

load("//private:repositories.bzl", "declare_repositories")

def _jaxci(ctx):
    # Lock files belong to the root module's workspace, so other modules have no say.
    tags = [module.tags for module in ctx.modules if module.is_root]
    settings = [tag for found in tags for tag in found.configure]
    if len(settings) > 1:
        fail("Call jaxci.configure() at most once.")
    declare_repositories(
        jaxci = settings[0].jaxci if settings else None,
        libraries = {tag.name: tag.build_file for found in tags for tag in found.library},
        locks = settings[0].locks if settings else "tools/locks",
        xla_patch_series = settings[0].xla_patch_series if settings else None,
    )

    # Its own lock files pin everything, so MODULE.bazel.lock need not.
    return ctx.extension_metadata(reproducible = True)

jaxci = module_extension(
    doc = "Makes the repositories of `jaxci_repositories`, whose arguments its tags take.",
    implementation = _jaxci,
    tag_classes = {
        "configure": tag_class(attrs = {
            "jaxci": attr.label(),
            "locks": attr.string(default = "tools/locks"),
            "xla_patch_series": attr.label(),
        }),
        "library": tag_class(attrs = {
            "build_file": attr.label(mandatory = True),
            "name": attr.string(mandatory = True),
        }),
    },
)
