"""A tutorial that has gone wrong must fail its test."""

import pytest

from support.tutorials import Tutorial, missing_line

PAGE = """# A page

## First

```console
$ mkdir work && cd work && export WORD=kept
```

Save this as `a/b.txt`:

```python
one
two
```

## Second

Change `a/b.txt`:

```diff
 one
-two
+three
```

Add this to `a/b.txt`:

```python
four
```

```console
$ cat a/b.txt; echo $WORD >&2; \\
    exit 3  # exit 3
one
…
four
kept
```
"""


@pytest.fixture
def reader(jaxci, tmp_path):
    def start(text):
        (tmp_path / "page.md").write_text(text)
        return Tutorial(tmp_path / "page.md", jaxci, tmp_path / "state")

    return start


def test_a_true_page_is_followed_in_one_shell(reader, tmp_path):
    tutorial = reader(PAGE)
    tutorial.follow("First")
    with pytest.raises(AssertionError, match="never followed: Second"):
        tutorial.assert_finished()
    tutorial.follow("Second")
    tutorial.assert_finished()
    assert (tmp_path / "work/a/b.txt").read_text() == "one\nthree\n\nfour\n"


@pytest.mark.parametrize(
    ("true", "false", "complaint"),
    [
        ("  # exit 3", "", "exit 3"),
        ("four\nkept", "kept\nfour", "did not print"),
        ("-two", "-five", "does not have this once"),
        ("Add this to", "Consider", "nothing says what to do"),
        ("## First\n", "", "no heading"),
    ],
)
def test_a_false_page_fails(reader, true, false, complaint):
    with pytest.raises(AssertionError, match=complaint):
        reader(PAGE.replace(true, false)).follow("First", "Second")


@pytest.mark.parametrize(
    ("shown", "printed", "matches"),
    [
        ("3 passed in 1.5 s", "3  passed in 22 s", True),
        ("3 passed in 1.5 s", "4 passed in 1.5 s", False),
        ("commit 0a1b2c3 on 2026-01-02", "commit fedcba9 on 2027-03-04", True),
        ("jax 0.10.2", "jax 0.9.2", False),
        ("in …/report.html", "in /a/b/report.html", True),
        ("1 regression", "11 regressions", False),
    ],
)
def test_only_measurements_may_differ(shown, printed, matches):
    assert (missing_line(shown, printed) is None) == matches
