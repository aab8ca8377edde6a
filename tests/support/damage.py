"""Hypothesis strategies that damage a good sample."""

import re

from hypothesis import strategies as st

_NOISE = [
    *(bytes([byte]) for byte in b"\0\xff\n \"'\\#[]{}()<>=,:.-/%*0"),
    *(b"null", b"NaN", b"1e999", b"-1", b"9" * 30, b"9" * 5000, b"[" * 2000, b"\\ud800"),
    *("é²".encode(), b"\xff\xfe", b"&#0;", b"../"),
]


@st.composite
def damaged(draw, sample):
    """Whole words are replaced too, since that leaves the syntax sound and the value odd."""
    for _ in range(draw(st.integers(1, 3))):
        words = [match.span() for match in re.finditer(rb'[\w.]+|"[^"\n]*"|.', sample)] or [(0, 0)]
        start, end = draw(st.sampled_from(words))
        end = draw(st.sampled_from([start, end, end, end, len(sample)]))
        sample = sample[:start] + draw(st.sampled_from([b"", *_NOISE])) + sample[end:]
    return sample


def damaged_text(*samples):
    # A process's arguments and variables can hold anything but a zero byte.
    texts = st.sampled_from([sample.encode() for sample in samples]).flatmap(damaged)
    return texts.map(lambda data: data.replace(b"\0", b"").decode(errors="surrogateescape"))
