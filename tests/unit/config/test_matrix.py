import re

import pytest

from jaxci.config.matrix import Cell, cells_of
from jaxci.errors import UsageError


def test_cells_are_the_combinations_that_no_exclusion_covers():
    table = {"jax": ["oldest", " 0.10.2"], "X": [0, True], "exclude": [{"jax": "oldest", "X": 1}]}
    labels = [cell.label for cell in cells_of(table)]
    assert labels == ["jax=oldest, X=0", "jax=0.10.2, X=0", "jax=0.10.2, X=1"]


def test_a_slug_is_one_cells_file_name_and_holds_no_secret():
    values = ["a b", "a/b", "a-b", "../x", "é", "", "a" * 300, "a" * 301]
    slugs = {Cell({"X": value}).slug for value in values}
    assert len(slugs) == len(values)
    assert all(re.fullmatch(r"[\w.-]{1,100}", slug, re.ASCII) for slug in slugs)
    assert Cell({"A": "1", "B": "2"}).slug == Cell({"B": "2", "A": "1"}).slug == "A-1_B-2"
    assert "hush" not in Cell({"MY_TOKEN": "hush"}).slug


@pytest.mark.parametrize(
    ("toml", "words"),
    [
        ("jaxlib = ['1']", "is not an axis"),
        ("JAX = ['0.10.2']", "is not an axis"),
        ("python = [3.10]", "in quotes"),
        ("jax = 'latest'", "must be a list"),
        ("jax = []", "must be a list"),
        ("jax = ['newest']", "jax=newest is not"),
        ("X = [1, '1']", "a value twice"),
        ("X = [1]\nexclude = [{ Y = 1 }]", "Y=1, which is on no axis"),
        ("X = [1]\nexclude = [{ X = 1 }]", "leave no cell"),
        ("X = [1]\nexclude = [{}]", "`exclude` must be a list"),
        ("\n".join(f"X{n} = [0, 1]" for n in range(40)), "the limit is 256"),
    ],
)
def test_a_mistake_is_named(configure, toml, words):
    with pytest.raises(UsageError, match=words):
        configure(f"[matrix]\n{toml}")
