"""Small pieces of English that many messages need."""

import re
from collections.abc import Iterable, Mapping


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def listing(items: Iterable[str], most: int = 5) -> str:
    names = list(items)
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def shortened(text: str) -> str:
    """The text with each very long word cut short, for a message that quotes bad input."""
    return re.sub(r"(\S{200})\S+", r"\1...", text)


def assignments(values: Mapping[str, str]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())
