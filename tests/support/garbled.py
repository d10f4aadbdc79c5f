"""Inputs that are nearly right, which reach further into a parser than random text does."""

import os
import random
import re

from hypothesis import settings
from hypothesis import strategies as st

ODD = (
    *("", " ", "\t", "\n", "\r", "\r\n", "\0", "\x1b[1m", "\ufeff", "\u2028", "\xa0", "\udce9"),
    *("\u00e9", "\u0130", "\u00b2", "\u0663", "\u2026", "\U0001f600"),
    *"\"'`\\#=-+,.:;/|*?^$%&@~<>()[]{}",
    *("0", "-1", "007", "1.5", "1e999", "nan", "0x", "0xffffffffffffffffff", "65536", "9" * 12),
    *("9" * 5000, "true", "[]", "{}", "..", "{99999999999999999999}", "(?i)", "(" * 1500),
)


def examples(usual):
    """Settings for `usual` seeded examples. `make fuzz` sets FUZZ to try many more, at random."""
    times = int(os.environ.get("FUZZ", 0))
    return settings(max_examples=usual * (times or 1), derandomize=not times)


def garbled(*samples):
    """One of the samples, with up to four of its words changed, dropped, added or repeated."""
    split = [re.findall(r"\w+|\W", sample) for sample in samples]
    known = sorted({word for words in split for word in words})

    def garble(seeds):
        # Hypothesis favours small numbers, which would leave the end of a sample alone.
        words = list(random.Random(seeds[0]).choice(split))
        for seed in seeds[1:]:
            chance = random.Random(f"{seeds[0]} {seed}")
            at = chance.randrange(len(words) + 1)
            new = chance.choice(chance.choice([ODD, known]))
            length = chance.choice([0, 1, 1, 1, 1, 2, 8])
            words[at : at + length] = chance.choice([[new]] * 4 + [[], words[at : at + length] * 2])
        return "".join(words)

    return st.lists(st.integers(0, 2**64), min_size=2, max_size=5).map(garble)
