load("@bazel_tools//tools/cpp:unix_cc_toolchain_config.bzl", "cc_toolchain_config")
load("@rules_cc//cc:defs.bzl", "cc_toolchain")

package(default_visibility = ["//visibility:public"])

COMPILER = glob(["bin/*-conda-linux-gnu-gcc"])[0]

TRIPLE = COMPILER.removeprefix("bin/").removesuffix("-gcc")

filegroup(
    name = "files",
    srcs = glob(
        [
            "bin/%s-*" % TRIPLE,
            "lib/*.so*",
            "lib/gcc/**",
            "libexec/**",
            TRIPLE + "/bin/*",
            TRIPLE + "/sysroot/lib*/*",
            TRIPLE + "/sysroot/usr/include/**",
            TRIPLE + "/sysroot/usr/lib*/*",
        ],
        exclude = [
            "lib/gcc/**/plugin/**",
            "libexec/**/cc1obj*",
        ],
    ),
)

cc_toolchain_config(
    name = "config",
    abi_libc_version = "glibc",
    abi_version = "gcc",
    compile_flags = [
        "-Wall",
        "-fno-omit-frame-pointer",
        "-fstack-protector",
    ],
    compiler = "gcc",
    coverage_compile_flags = ["--coverage"],
    coverage_link_flags = ["--coverage"],
    cpu = "k8",
    cxx_flags = ["-std=c++17"],
    dbg_compile_flags = ["-g"],
    host_system_name = TRIPLE,
    link_flags = [
        "-no-canonical-prefixes",
        "-static-libgcc",
        "-Wl,-z,relro,-z,now",
    ],
    # With its own libstdc++, a binary needs only glibc from the machine that runs it.
    link_libs = [
        "-l:libstdc++.a",
        "-lm",
        "-pthread",
    ],
    opt_compile_flags = [
        "-O2",
        "-DNDEBUG",
        "-ffunction-sections",
        "-fdata-sections",
    ],
    opt_link_flags = ["-Wl,--gc-sections"],
    target_libc = "glibc",
    target_system_name = TRIPLE,
    tool_paths = {
        tool: "bin/%s-%s" % (TRIPLE, tool)
        for tool in "ar cpp dwp gcc gcov ld llvm-cov nm objcopy objdump strip".split(" ")
    },
    toolchain_identifier = "jaxci_cc",
    # Relative paths to its own headers. No absolute directory is declared, so Bazel
    # rejects any header of the host's.
    unfiltered_compile_flags = [
        "-no-canonical-prefixes",
        "-fno-canonical-system-headers",
    ],
)

cc_toolchain(
    name = "toolchain",
    all_files = ":files",
    ar_files = ":files",
    as_files = ":files",
    compiler_files = ":files",
    dwp_files = ":files",
    linker_files = ":files",
    objcopy_files = ":files",
    strip_files = ":files",
    supports_param_files = True,
    toolchain_config = ":config",
)
