"""A test's identity: its id, and its parameters if the id has only a number for them.

It is written `nn_test.py::Test::test_op3 @(dtype=float32)`, in a golden list and elsewhere.
"""

import re

_NUMBER = re.compile(r"\[.*\](#\d+)?$|\d+$", re.DOTALL)


def identity(id: str, parameters: str) -> str:
    return f"{id} @({parameters})" if parameters else id


def split_identity(text: str) -> tuple[str, str]:
    """The id and the parameters. No id ends in a parenthesis."""
    id, found, rest = text.rpartition(" @(")
    return (id, rest[:-1]) if found and text.endswith(")") else (text, "")


def unnumbered(text: str) -> str:
    """An identity without the number in its id, which stays the same when cases are added."""
    id, parameters = split_identity(text)
    return identity(_NUMBER.sub("", id), parameters) if parameters else id


def without_file(text: str) -> str:
    return unnumbered(text).partition("::")[2]


def without_class(text: str) -> str:
    id, parameters = split_identity(unnumbered(text))
    name, bracket, rest = id.partition("[")
    return identity(name.rpartition("::")[2] + bracket + rest, parameters)
