"""The tracked and the declined changes in syncer.toml, edited so that its comments stay."""

import codecs
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, Literal

import tomlkit
from tomlkit.items import Table

from syncer.config import MAX_BYTES, parse_config
from syncer.errors import UsageError
from syncer.files import exclusive, write_atomically
from syncer.fork.fork import Fork
from syncer.pick.pause import Pauses
from syncer.upstream.refs import CommitRef, RangeRef, Ref, parse_refs

ListName = Literal["track", "decline"]
Edit = Literal["added", "updated", "unchanged", "removed", "not listed"]

_GONE = "syncer-removes-this-entry"
_EMPTIED = re.compile(
    rf"^[ \t]*\[\[.*\n((?:[ \t]*(?:#.*)?\n)*?)[ \t]*{_GONE} = true\n?", re.MULTILINE
)


def listed_ref(fork: Fork, name: ListName, text: str) -> Ref:
    try:
        [ref] = _parsed(text, fork.config.upstream.repo)
    except (UsageError, ValueError) as error:
        cause = error if isinstance(error, UsageError) else "Give each REF an entry of its own."
        raise UsageError(f"{fork.config_path}: a [[{name}]] has ref '{text}'. {cause}") from None
    return ref


def add(
    fork: Fork, name: ListName, words: Sequence[str], fields: Mapping[str, str | None]
) -> dict[str, Edit]:
    """List changes under `name`, and take them off the other list."""
    given = {key: value for key, value in fields.items() if value is not None}

    def edit(document: Any, ref: Ref) -> Edit:
        _drop(fork, document, "decline" if name == "track" else "track", ref)
        for entry in _entries(fork, document, name, ref):
            is_new = any(entry.get(key) != value for key, value in given.items())
            entry.update(given)
            return "updated" if is_new else "unchanged"
        document.setdefault(name, tomlkit.aot()).append({"ref": _spelling(ref), **given})
        return "added"

    return _edit(fork, words, edit)


def remove(fork: Fork, words: Sequence[str]) -> dict[str, Edit]:
    def edit(document: Any, ref: Ref) -> Edit:
        found = _drop(fork, document, "track", ref) | _drop(fork, document, "decline", ref)
        return "removed" if found else "not listed"

    return _edit(fork, words, edit)


def _edit(fork: Fork, words: Sequence[str], edit: Callable[[Any, Ref], Edit]) -> dict[str, Edit]:
    refs, path = parse_refs(words, fork.config.upstream.repo), fork.config_path.resolve()
    with exclusive(Pauses(fork.repo).mutex, "this fork"):
        before = path.read_bytes()
        document = tomlkit.parse(before.decode("utf-8-sig").replace("\r\n", "\n"))
        results = {_spelling(ref): edit(document, ref) for ref in refs}
        text = _EMPTIED.sub(lambda found: found[1].lstrip("\n"), tomlkit.dumps(document))
        parse_config(text, path)
        after = text.replace("\n", "\r\n" if b"\r\n" in before else "\n").encode(errors="replace")
        if len(after) > MAX_BYTES:
            raise UsageError(f"{path} would pass its limit of 1 MiB. Untrack what is finished.")
        if set(results.values()) - {"unchanged", "not listed"}:
            write_atomically(path, codecs.BOM_UTF8 * before.startswith(codecs.BOM_UTF8) + after)
    return results


def _entries(fork: Fork, document: Any, name: ListName, ref: Ref) -> list[Any]:
    entries = (entry for entry in document.get(name, ()) if _GONE not in entry)
    return [entry for entry in entries if _same(ref, listed_ref(fork, name, str(entry["ref"])))]


def _drop(fork: Fork, document: Any, name: ListName, ref: Ref) -> bool:
    entries = _entries(fork, document, name, ref)
    for entry in entries:
        if isinstance(entry, Table):
            # To tomlkit, the comments above the next table are the end of this one. So only the
            # keys go here, and the header is taken out of the text.
            for key in list(entry):
                del entry[key]
            entry[_GONE] = True
        else:
            document[name].remove(entry)
    return bool(entries)


def _same(one: Ref, other: Ref) -> bool:
    if isinstance(one, CommitRef) and isinstance(other, CommitRef):
        return one.sha.startswith(other.sha) or other.sha.startswith(one.sha)
    return one == other


def _spelling(ref: Ref) -> str:
    match ref:
        case CommitRef(sha):
            return sha
        case RangeRef(start, end):
            return f"{start}..{end}"
    # Seven digits alone could be a SHA.
    return str(ref) if len(str(ref)) < 7 else f"#{ref}"


@cache
def _parsed(text: str, repo: str) -> list[Ref]:
    return parse_refs([text], repo)
