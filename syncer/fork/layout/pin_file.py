"""Reads a pin: a commit's id in a text file, under a JSON key, or in a submodule."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from syncer.errors import UsageError
from syncer.fork.base import ConfiguredRepository
from syncer.git.objects import SUBMODULE_MODE, Entry, ObjectId, short

MAX_BYTES = 1 << 20

_SHA = re.compile(r"(?<![0-9a-f])[0-9a-f]{40}(?![0-9a-f])", re.IGNORECASE)
_COMMENT = re.compile(r"(?:^\ufeff?|\s)#.*", re.MULTILINE)
# From MD5 upwards in hex, or the form that Bazel and Nix use.
_CHECKSUM = re.compile(r"\b[0-9a-f]{32,128}\b|\bsha\d+-[\w+/]{27,}", re.IGNORECASE)
_CHECKSUM_KEY = re.compile(r"sha-?\d|md5|sum\b|checksum|digest|integrity", re.IGNORECASE)
_SHORT = 8


@dataclass(frozen=True)
class Pin:
    """A pinned commit, and the file that names it."""

    commit: ObjectId
    entry: Entry
    around: tuple[str, str] | None = None
    """A file's text before and after the id. None for a submodule."""
    checksums: frozenset[str] = frozenset()
    """The file's checksums of what was built from the commit, and its links to that."""

    @property
    def is_submodule(self) -> bool:
        return self.entry.mode == SUBMODULE_MODE

    def text_with(self, commit: ObjectId) -> bytes | None:
        return commit.join(self.around).encode() if self.around else None


def read_pin(fork: ConfiguredRepository, commit: ObjectId) -> Pin:
    table = fork.config.fork
    entry = fork.repo.entry(commit, table.pin_file)
    advice = f"Correct fork.pin_file and fork.pin_key in {fork.config_path}."
    if entry is None or entry.is_tree:
        raise UsageError(f"The fork has no file {table.pin_file} at {short(commit)}. {advice}")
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
    except json.JSONDecodeError as error:
        raise UsageError(
            f"{table.pin_file} is not JSON: {error}. Fix it, or remove fork.pin_key."
        ) from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"Cannot read the pin in {table.pin_file}: {error}. {advice}") from None
    around = text[: found.start()], text[found.end() :]
    return Pin(ObjectId(found[0].lower()), entry, around, frozenset(beside))


def has_checksum(text: str) -> bool:
    """Whether a text holds a digest that is no commit's id."""
    return any(not _SHA.fullmatch(digest) for digest in _CHECKSUM.findall(text))


def _in_text(text: str) -> tuple[re.Match[str], Iterable[str]]:
    bare = _COMMENT.sub(lambda comment: " " * len(comment[0]), text)
    found = list(_SHA.finditer(bare))
    if len(found) != 1:
        raise ValueError(f"it must hold one whole SHA of 40 digits, and holds {len(found)}")
    pinned = found[0][0]
    links = (word for word in bare.split() if pinned[:_SHORT] in word and pinned not in word)
    return found[0], {*_CHECKSUM.findall(bare), *links} - {pinned}


def _in_json(text: str, key: str) -> tuple[re.Match[str], Iterable[str]]:
    """Find the id under a key, as the place where changing the text changes that value."""
    values = _values(text)
    path = (key,) if (key,) in values else tuple(key.split("."))
    if path not in values:
        raise ValueError(f"it has no key {key}")
    for found in _SHA.finditer(text):
        without = text[: found.start()] + text[found.end() :]
        if found[0] == values[path] and not _values(without)[path]:
            return found, [v for keys, v in values.items() if _goes_stale(keys, v, path, found[0])]
    raise ValueError(f"{key} is not a whole SHA of 40 digits")


def _values(text: str) -> dict[tuple[str, ...], str]:
    def leaves(value: object, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
        if isinstance(value, dict | list):
            for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
                yield from leaves(inner, (*keys, str(key)))
        else:
            yield keys, value if isinstance(value, str) else ""

    return dict(leaves(json.loads(text.removeprefix("\ufeff")), ()))


def _goes_stale(keys: tuple[str, ...], value: str, pin_keys: tuple[str, ...], pinned: str) -> bool:
    """Whether a value belongs to the pinned commit, and not to another project in the file."""
    if value.lower() in ("", pinned.lower()):
        return False
    names = " ".join(keys)
    is_ours = keys[: len(pin_keys) - 1] == pin_keys[:-1] or pin_keys[0] in names
    is_digest = _CHECKSUM.search(value) and not _SHA.search(value)
    is_checksum = is_digest or _CHECKSUM_KEY.search(names)
    return pinned[:_SHORT].lower() in value.lower() or bool(is_ours and is_checksum)
