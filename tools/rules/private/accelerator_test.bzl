"""Declaring what a test needs of the accelerators."""

load("@rules_python//python:defs.bzl", "py_test")

_TEST_MAIN = Label("//private:test_main.py")

def is_size(text):
    return type(text) == "string" and text[-3:] in ("MiB", "GiB") and text[:-3].isdigit() and int(text[:-3]) > 0

def _main_among(srcs, main):
    """As py_test does, takes the source whose path ends with `main`."""
    for source in srcs if type(srcs) == "list" else []:
        if str(source).replace(":", "/").endswith("/" + str(main)):
            return source
    return main

def accelerator_tags(devices = 1, memory = None, exclusive = False, processes = None):
    """The tags that tell `jaxci test` a test's need, for any test rule.

    Args:
      devices: how many devices, or "all".
      memory: how much of each, such as "4GiB". The default is JAXCI_GPU_MEMORY_PER_TEST.
      exclusive: whether no other test may use them meanwhile.
      processes: how many ranks run the test, each with those devices, or "all" for as many as fit.

    Returns:
      A list of tags.
    """
    if devices != "all" and (type(devices) != "int" or devices < 1):
        fail('devices must be a number from 1 up, or "all", not %r' % (devices,))
    if memory != None and not is_size(memory):
        fail('memory must be a size such as "512MiB" or "4GiB", not %r' % (memory,))
    if type(exclusive) != "bool":
        fail("exclusive must be True or False, not %r" % (exclusive,))
    if processes not in (None, "all") and (type(processes) != "int" or processes < 1):
        fail('processes must be a number from 1 up, or "all", not %r' % (processes,))
    return (
        ["jaxci_devices:%s" % devices] +
        (["multiaccelerator"] if devices != 1 or processes not in (None, 1) else []) +
        (["jaxci_processes:%s" % processes] if processes else []) +
        (["jaxci_memory:" + memory] if memory else []) +
        (["jaxci_exclusive"] if exclusive else [])
    )

def accelerator_test(name, srcs = None, devices = 1, memory = None, exclusive = False, tags = [], env = {}, main = None, processes = None, **kwargs):
    """A Python test that runs on leased devices.

    A file of pytest-style tests is run by pytest. Any other is run as a script, and fails if it
    defines tests that it does not run.

    Args:
      name: the target's name.
      srcs: its sources. The default is the name with .py added.
      devices: see accelerator_tags. The test finds it in ACCELERATOR_TEST_DEVICES.
      memory: see accelerator_tags.
      exclusive: see accelerator_tags.
      tags: further tags.
      env: further environment variables.
      main: the file with the tests. The default is the name with .py added.
      processes: see accelerator_tags. Each rank calls jax.distributed.initialize().
      **kwargs: passed to py_test.
    """
    if "multiaccelerator" in tags:
        fail('tags must not hold "multiaccelerator"; say devices = "all" instead')
    srcs = srcs or [name + ".py"]
    py_test(
        name = name,
        srcs = srcs + [_TEST_MAIN],
        main = _TEST_MAIN,
        tags = tags + accelerator_tags(devices, memory, exclusive, processes),
        env = env | {
            "ACCELERATOR_TEST_DEVICES": str(devices),
            "ACCELERATOR_TEST_MAIN": "$(rlocationpath %s)" % _main_among(srcs, main or name + ".py"),
        } | ({"ACCELERATOR_TEST_PROCESSES": str(processes)} if processes else {}),
        **kwargs
    )
