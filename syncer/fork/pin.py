"""The pin layout's one fact: a commit's id in a text file, under a JSON key, or in a submodule."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from operator import getitem

from syncer.errors import UsageError
from syncer.fork.fork import Fork
from syncer.git.objects import SUBMODULE_MODE, Entry, ObjectId, short

MAX_BYTES = 1 << 20

_SHA = re.compile(r"(?<![0-9a-f])[0-9a-f]{40}(?![0-9a-f])", re.IGNORECASE)
_COMMENT = re.compile(r"(?:^\ufeff?|\s)#.*", re.MULTILINE)
# From MD5 upwards in hex, or the form that Bazel and Nix use.
_CHECKSUM = re.compile(r"\b[0-9a-f]{32,128}\b|\bsha\d+-[\w+/]{27,}", re.IGNORECASE)


@dataclass(frozen=True)
class Pin:
    commit: ObjectId
    entry: Entry
    around: tuple[str, str] | None = None
    """A file's text before and after the id. None for a submodule."""
    checksums: frozenset[str] = frozenset()
    """Those beside the id, which are of what was built from that commit."""

    def text_with(self, commit: ObjectId) -> bytes | None:
        return commit.join(self.around).encode() if self.around else None


def read_pin(fork: Fork, commit: ObjectId) -> Pin:
    table = fork.config.fork
    entry = fork.repo.entry(commit, table.pin_file)
    mend = f"Correct fork.pin_file and fork.pin_key in {fork.config_path}."
    if entry is None or entry.is_tree:
        raise UsageError(f"The fork has no file {table.pin_file} at {short(commit)}. {mend}")
    if entry.mode == SUBMODULE_MODE:
        return Pin(entry.id, entry)
    data = fork.repo.blob(entry.id)
    try:
        if len(data) > MAX_BYTES:
            raise ValueError("it is larger than the limit of 1 MiB")
        text = data.decode()
        found, beside = _in_json(text, table.pin_key) if table.pin_key else _in_text(text)
    except UnicodeDecodeError:
        raise UsageError(f"{table.pin_file} is not UTF-8 text. Save it again as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"Cannot read the pin in {table.pin_file}: {error}. {mend}") from None
    around = text[: found.start()], text[found.end() :]
    return Pin(ObjectId(found[0].lower()), entry, around, frozenset(beside))


def _in_text(text: str) -> tuple[re.Match[str], Iterable[str]]:
    bare = _COMMENT.sub(lambda comment: " " * len(comment[0]), text)
    found = list(_SHA.finditer(bare))
    if len(found) != 1:
        raise ValueError(f"it must hold one whole SHA of 40 digits, and holds {len(found)}")
    return found[0], set(_CHECKSUM.findall(bare)) - {found[0][0]}


def _in_json(text: str, key: str) -> tuple[re.Match[str], Iterable[str]]:
    """The id's place in the text is where changing it changes the key's value."""

    def holder(document: str) -> tuple[dict[str, object], str]:
        whole = json.loads(document.removeprefix("\ufeff"))
        *outer, name = [key] if isinstance(whole, dict) and key in whole else key.split(".")
        with suppress(LookupError, TypeError):
            if isinstance(inner := reduce(getitem, outer, whole), dict) and name in inner:
                return inner, name
        raise ValueError(f"it has no key {key}")

    table, name = holder(text)
    for found in _SHA.finditer(text):
        if found[0] == table[name]:
            trial = text[: found.start()] + text[found.end() :]
            if not holder(trial)[0].get(name):
                return found, list(_checksums({k: v for k, v in table.items() if k != name}, ""))
    raise ValueError(f"{key} is not a whole SHA of 40 digits")


def _checksums(value: object, keys: str) -> Iterator[str]:
    """A value of 40 digits may be another pin, so its key must say that it is a checksum."""
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _checksums(inner, f"{keys} {key}")
    elif isinstance(value, str) and value:
        is_named = re.search(r"sha-?\d|md5|sum\b|checksum|digest|integrity", keys, re.IGNORECASE)
        if is_named or (_CHECKSUM.search(value) and not _SHA.search(value)):
            yield value
