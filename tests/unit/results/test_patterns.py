import random

from jaxci.results.golden import GoldenEntry
from jaxci.results.patterns import Patterns


def test_among_thousands_the_first_pattern_that_matches_alone_gives_the_reason():
    rng = random.Random(0)
    ids = [f"tests/f{n % 7}_test.py::C{n % 5}::test_case_{n}[{n % 3}]" for n in range(1000, 1600)]

    def pattern(id):
        start, end = sorted(rng.sample(range(len(id)), 2))
        return rng.choice(
            [id, id[:-3], id.split("::")[2], f"*{id[-9:]}", f"{id[:start]}x*{id[end:]}"]
        )

    texts = [*(pattern(rng.choice(ids)) for _ in range(300)), "f3_test.py", "C4*", "*"]
    entries = [GoldenEntry(text, str(number)) for number, text in enumerate(texts)]
    together, alone = Patterns(entries), [Patterns([entry]) for entry in entries]
    reasons = [together.reason(id) for id in ids]
    assert reasons == [next(filter(None, (each.reason(id) for each in alone))) for id in ids]
    assert len(set(reasons)) > 100
