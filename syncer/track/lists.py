"""The tracked and declined changes in syncer.toml, and the workarounds that wait for them.

The file is edited so that the rest of it stays as it is.
"""

import codecs
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import tomlkit
from tomlkit.items import Array

from syncer.config.file import MAX_BYTES, parse_config
from syncer.errors import UsageError
from syncer.files import exclusive, write_atomically
from syncer.fork import trailers
from syncer.fork.advice import advised_git
from syncer.fork.fork import Fork
from syncer.fork.patch_stack import identity
from syncer.fork.session import Session
from syncer.git.merge import Merge
from syncer.git.objects import Commit, ObjectId, short
from syncer.git.tree_builder import TreeBuilder
from syncer.git.writer import NewCommit
from syncer.sequencer.pause import Pauses
from syncer.upstream.refs import CommitRef, PullRef, RangeRef, Ref, parse_refs

ListName = Literal["track", "decline"]
Edit = Literal["added", "updated", "unchanged", "removed", "not listed"]

_LISTS: tuple[ListName, ...] = ("track", "decline")
_FINAL_COMMENTS = re.compile(r"(?:^[ \t]*(?:#.*)?\n)*\Z", re.MULTILINE)


def listed_ref(fork: Fork, name: ListName, text: str) -> Ref:
    try:
        [ref] = parse_refs([text], fork.config.upstream.repo)
    except (UsageError, ValueError) as error:
        cause = error if isinstance(error, UsageError) else "Give each REF an entry of its own."
        raise UsageError(f"{fork.config_path}: a [[{name}]] has ref '{text}'. {cause}") from None
    return _checked(name, ref)


class Declined:
    """The changes that the config declines."""

    def __init__(self, fork: Fork) -> None:
        refs = [listed_ref(fork, "decline", entry.ref) for entry in fork.config.decline]
        self._pulls = {ref.number for ref in refs if isinstance(ref, PullRef)}
        self._shas = tuple(ref.sha for ref in refs if isinstance(ref, CommitRef))

    def has(self, commit: ObjectId, pr: int | None) -> bool:
        return pr in self._pulls or commit.startswith(self._shas)


def add(
    fork: Fork, name: ListName, words: Sequence[str], fields: Mapping[str, object]
) -> dict[str, Edit]:
    """List changes under `name`, and take them off the other list."""
    given = {key: value for key, value in fields.items() if value is not None}

    def edit(file: _File, ref: Ref) -> Edit:
        file.drop("decline" if name == "track" else "track", _checked(name, ref))
        for entry in file.find(name, ref):
            update = dict(given)
            if isinstance(more := given.get("branches"), list):
                # A target that wanted the change still does.
                before = entry.table.get("branches") or [fork.config.fork.branch]
                update["branches"] = list(dict.fromkeys([*map(str, before), *more]))
            is_new = any(entry.table.get(key) != value for key, value in update.items())
            entry.table.update(update)
            return "updated" if is_new else "unchanged"
        file.append(name, {"ref": _spelling(ref), **given})
        return "added"

    return _edit(fork, words, edit)


def remove(fork: Fork, words: Sequence[str]) -> dict[str, Edit]:
    def edit(file: _File, ref: Ref) -> Edit:
        return "removed" if sum(file.drop(name, ref) for name in _LISTS) else "not listed"

    return _edit(fork, words, edit)


@dataclass(eq=False)
class _Entry:
    name: ListName
    ref: Ref
    table: Any
    section: int


class _File:
    """One tomlkit document for each table, with the comments after it held apart.

    Given the whole file, tomlkit would gather a list's entries in one place, and would delete the
    comments above the next table along with an entry.
    """

    def __init__(self, fork: Fork, text: str) -> None:
        self._fork = fork
        self._sections: list[Any] = []
        self._comments: list[str] = []
        self._entries: list[_Entry] = []
        for section in _sections(text if text.endswith("\n") else text + "\n"):
            self._add_section(section)

    def __str__(self) -> str:
        pairs = zip(self._sections, self._comments, strict=True)
        return "".join(tomlkit.dumps(section) + comments for section, comments in pairs)

    def find(self, name: ListName, ref: Ref) -> list[_Entry]:
        return [entry for entry in self._entries if entry.name == name and _same(entry.ref, ref)]

    def append(self, name: ListName, fields: Mapping[str, object]) -> None:
        if self._is_inline(name):
            table = tomlkit.inline_table()
            table.update(fields)
            self._sections[0][name].append(table)
        else:
            self._add_section(f"\n[[{name}]]\n{tomlkit.dumps(fields)}")

    def drop(self, name: ListName, ref: Ref) -> bool:
        found = self.find(name, ref)
        for entry in found:
            self._entries.remove(entry)
            if self._is_inline(name):
                self._sections[0][name].remove(entry.table)
            else:
                self._sections[entry.section] = tomlkit.document()
                above = entry.section - 1
                self._comments[above] = re.sub(r"(?<!.)\n\Z", "", self._comments[above])
        return bool(found)

    def _is_inline(self, name: ListName) -> bool:
        return isinstance(self._sections[0].get(name), Array)

    def _add_section(self, text: str) -> None:
        comments = _FINAL_COMMENTS.findall(text)[0]
        section = tomlkit.parse(text.removesuffix(comments))
        self._sections.append(section)
        self._comments.append(comments)
        for name in _LISTS:
            for table in section.get(name, ()):
                ref = listed_ref(self._fork, name, str(table["ref"]))
                self._entries.append(_Entry(name, ref, table, len(self._sections) - 1))


def _sections(text: str) -> Iterator[str]:
    """Cut before each table's header. A `[` inside a long string or list is no header."""
    start = 0
    for header in re.finditer(r"^[ \t]*\[", text, re.MULTILINE):
        with suppress(tomllib.TOMLDecodeError):
            tomllib.loads(text[start : header.start()])
            yield text[start : header.start()]
            start = header.start()
    yield text[start:]


def _edit(fork: Fork, words: Sequence[str], edit: Callable[[_File, Ref], Edit]) -> dict[str, Edit]:
    refs, path = parse_refs(words, fork.config.upstream.repo), fork.config_path.resolve()
    with exclusive(Pauses(fork.repo).mutex, "this fork"):
        before = path.read_bytes()
        file = _File(fork, before.decode("utf-8-sig").replace("\r\n", "\n"))
        results = {_spelling(ref): edit(file, ref) for ref in refs}
        text = str(file)
        parse_config(text, path)
        after = text.replace("\n", "\r\n" if b"\r\n" in before else "\n").encode(errors="replace")
        if len(after) > MAX_BYTES:
            raise UsageError(f"{path} would pass its limit of 1 MiB. Untrack what is finished.")
        if set(results.values()) - {"unchanged", "not listed"}:
            write_atomically(path, codecs.BOM_UTF8 * before.startswith(codecs.BOM_UTF8) + after)
    return results


def _checked(name: ListName, ref: Ref) -> Ref:
    if name == "decline" and isinstance(ref, RangeRef):
        raise UsageError(f"The range {ref} cannot be declined. Name its PRs or commits.")
    return ref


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


@dataclass(frozen=True)
class Workaround:
    """The state of a commit that only waits for an upstream change."""

    commit: str
    subject: str
    state: Literal["waiting", "ready", "undone", "unknown"]
    """`ready` once the fork has every change that it waits for."""
    conflicts: tuple[str, ...] = ()
    """Where undoing it would conflict."""
    command: str = ""
    """What undoes it by hand."""
    revert_arguments: tuple[str, ...] = ()
    """What that command gives to `git revert`."""


def workaround_id(fork: Fork, revision: str) -> ObjectId:
    """A whole SHA stays right when branches move."""
    if found := _find(fork, revision):
        return found.id
    raise UsageError(f"--workaround takes a commit of the fork, and '{revision}' is none.")


def workaround_state(session: Session, tip: ObjectId, sha: str, is_due: bool) -> Workaround:
    commit = _find(session.fork, sha)
    if commit is None:
        return Workaround(sha, "", "unknown")
    (copy, undo), repo = _undo(session, tip, commit), session.fork.repo
    said = ("--max-count=1", f"--grep=^This reverts commit {commit.id[:7]}", f"{commit.id}..{tip}")
    # After a revert that was resolved by hand, undoing it again conflicts.
    if (undo.conflicts or not undo.edits) and repo.commit_ids(*said):
        return Workaround(commit.id, commit.subject, "undone")
    if undo.changes_nothing:
        was_there = repo.is_ancestor(commit.id, tip)
        return Workaround(commit.id, commit.subject, "undone" if was_there else "unknown")
    conflicts = tuple(conflict.path for conflict in undo.conflicts)
    mainline = ["-m", "1"] if copy.parents[1:] else []
    arguments = (*mainline, short(copy.id))
    command = advised_git(session.fork, "revert", *arguments)
    return Workaround(
        commit.id, commit.subject, "ready" if is_due else "waiting", conflicts, command, arguments
    )


def write_undo(session: Session, tip: ObjectId, sha: str) -> ObjectId:
    """One commit, or two if the workaround edits both the copy and the fork's own files."""
    fork, commit = session.fork, _find(session.fork, sha)
    assert commit, "only a workaround that is ready is undone"
    edits, tag = _undo(session, tip, commit)[1].edits, fork.config.fork.subject_prefix
    vendored = {p: e for p, e in edits.items() if fork.prefix and p.startswith(f"{fork.prefix}/")}
    own = {path: entry for path, entry in edits.items() if path not in vendored}
    subject = f'Revert "{commit.subject}"'
    refs = (e.ref for e in fork.config.track if commit.id.startswith(e.workaround or " "))
    waited = ", ".join(_full_name(fork, ref) for ref in refs)
    body = (
        f"\n\nThis reverts commit {commit.id}.\n\nIt waited for {waited}, which the fork now has.\n"
    )
    tagged = subject if trailers.has_tag(subject, tag) else f"{tag} {subject}"
    parts = ((tagged, vendored), (subject, own))
    commits = [NewCommit(fork.repo.identity(), head + body, part) for head, part in parts if part]
    return [tip, *session.whole.writer.write(tip, commits)][-1]


def _full_name(fork: Fork, text: str) -> str:
    ref, repo = listed_ref(fork, "track", text), fork.config.upstream.repo
    return f"{repo}#{ref}" if isinstance(ref, PullRef) else f"{repo}@{ref}"


def _undo(session: Session, tip: ObjectId, commit: Commit) -> tuple[Commit, Merge]:
    """The commit to revert, which a bump may have refreshed, and the result of reverting it."""
    scratch, repo, prefix = session.scratch, session.fork.repo, session.fork.prefix
    undo = scratch.diff(commit.tree, scratch.tree_of(commit.parents[0]), repo)
    merge = session.whole.merger(tip).merge(undo, TreeBuilder(scratch, scratch.tree_of(tip), repo))
    if merge.conflicts and all(path.startswith(prefix) for path in undo.paths):
        tag = session.fork.config.fork.subject_prefix
        search = ("--fixed-strings", f"--author={commit.author.email}", f"{commit.id}..{tip}")
        for copy in repo.commits(*search):
            if identity(copy, tag) == identity(commit, tag):
                return _undo(session, tip, copy)
    return commit, merge


def _find(fork: Fork, revision: str) -> Commit | None:
    repo = fork.repo

    def with_its_parent() -> Commit | None:
        found = repo.resolve(revision)
        commits = repo.commits("--no-walk", found) if found else []
        return next((commit for commit in commits if commit.parents), None)

    return repo.searching_deeper(with_its_parent)
