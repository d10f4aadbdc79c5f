"""Reads the unified diffs in a patch file, and applies them to a tree in memory.

A hunk goes where GNU patch puts it, which is also what quilt, dpkg, Nix and conda run: at the
nearest place that has its lines, starting from where the hunk before it turned out to be. If there
is none, up to two lines of context are ignored at each end. `git apply` cannot stand in for that.
It has no fuzz and forgets the last offset, so it refuses some patches and places others elsewhere.
"""

import codecs
import heapq
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path

from syncer.git.command import Git
from syncer.git.objects import Edits, Entry
from syncer.git.scratch import ScratchRepository
from syncer.git.tree_builder import TreeBuilder

MOST_FUZZ = 2

MAIL_START = re.compile(rb"^From ([0-9a-f]{40}) Mon Sep 17 00:00:00 2001\r?$", re.MULTILINE)
"""The first line of each mail that `git format-patch` writes."""

_HUNK = re.compile(rb"@@ -(\d{1,9})(?:,(\d{1,9}))? \+\d{1,9}(?:,(\d{1,9}))? @@")
_GIT_FIELD = re.compile(
    rb"(old mode|new mode|deleted file mode|new file mode|(?:copy|rename) (?:from|to)"
    rb"|(?:dis)?similarity index|index) (.+?)\r?$"
)
_BEFORE_NAMES = (b"Index: ", b"=======", b"diff ")
_BINARY_LINE = re.compile(rb"(?:(?:literal|delta) \d+|[A-Za-z](?:[!-~]{5})+|)\r?$")
_QUOTED = re.compile(rb'"((?:\\[0-7]{3}|\\[abfnrtv"\\]|[^"\\])*)"')
# `diff -N` dates a file that does not exist at the start of 1970, in any time zone.
_EPOCH = re.compile(rb"\s(?:1970-01-01|1969-12-31) ")
_FILE_MODE = "100644"
_MODES = (_FILE_MODE, "100755", "120000")
# Editors cut blank lines off the end of a file, and patch makes up for so many.
_MOST_CUT_LINES = 3


class PatchError(Exception):
    """A patch cannot be read or does not apply. The caller knows its file, and names that."""


@dataclass(frozen=True)
class DiffHunk:
    """One run of edited lines, with the lines around it."""

    heading: str
    start: int
    """The index of its first line in the old file."""
    rows: tuple[tuple[bytes, bytes], ...]
    """Each line, after its sign: a space, `-` or `+`."""

    def side(self, without: bytes) -> list[bytes]:
        return [line for sign, line in self.rows if sign != without]

    @property
    def context(self) -> tuple[int, int]:
        """How many unchanged lines come before the first edit, and after the last."""
        signs = b"".join(sign for sign, _ in self.rows)
        return len(signs) - len(signs.lstrip()), len(signs) - len(signs.rstrip())


@dataclass(frozen=True)
class FileDiff:
    """What a patch does to one file."""

    lead: bytes
    """The prose between the diff before and this one. For the first, that is the header."""
    text: bytes
    names: tuple[str, ...]
    """The file's names in the diff, with their leading directories such as `a/`."""
    hunks: tuple[DiffHunk, ...] = ()
    creates: bool = False
    deletes: bool = False
    mode: str | None = None
    move: tuple[str, str] | None = None
    """The old and the new path of a rename or a copy."""
    is_copy: bool = False
    is_binary: bool = False
    is_gits: bool = False

    def paths(self, strip: int) -> list[str]:
        """The paths that the diff may mean, once `strip` leading directories are taken off."""
        stripped = (re.split("/+", name)[strip:] for name in self.names)
        paths = self.move or ["/".join(p for p in parts if p != ".") for parts in stripped]
        return [path for path in dict.fromkeys(paths) if _is_inside(path)]


@dataclass(frozen=True)
class Applied:
    """The edits that some diffs make to a tree."""

    edits: Edits
    fuzz: int
    """The most lines of context that had to be ignored at one end of a hunk."""
    doubtful: tuple[str, ...]
    """The hunks of git's own diffs that `git apply` would refuse, or put in another place."""


def read_diffs(text: bytes) -> tuple[list[FileDiff], bytes]:
    """The diffs in a patch file, and the text after the last. Joined, they give the file again."""
    return _Reader(text).read()


def apply_diffs(
    scratch: ScratchRepository,
    diffs: Sequence[FileDiff],
    tree: TreeBuilder,
    strip: int,
    is_reversed: bool = False,
) -> Applied:
    """What `patch -pSTRIP` would do to a tree, which stays as it is. Raises PatchError."""
    application = _Application(scratch, tree, strip, is_reversed)
    for diff in map(_reversed, reversed(diffs)) if is_reversed else diffs:
        application.apply(diff)
    edits = {path: new for path, new in application.edits.items() if new != tree.file(path)}
    return Applied(edits, application.fuzz, tuple(application.doubtful))


def likeliest_strip(diffs: Sequence[FileDiff], tree: TreeBuilder) -> int:
    """How many leading directories to take off, where nobody says. It is 1 unless more fits."""

    def fit(strip: int) -> tuple[int, int]:
        named = [diff.paths(strip) for diff in diffs]
        return (
            sum(any(map(tree.file, paths)) for paths in named),
            sum(any(tree.has_directory(path.split("/")[0]) for path in paths) for paths in named),
        )

    return max((1, 0, 2), key=fit)


class _Reader:
    def __init__(self, text: bytes) -> None:
        self._lines = BytesIO(text).readlines()
        self._at = 0

    def read(self) -> tuple[list[FileDiff], bytes]:
        diffs: list[FileDiff] = []
        end, is_in_header = 0, True
        while self._at < len(self._lines):
            if self._starts_gits_diff() or self._starts_names():
                start = self._at
                while start > end and self._lines[start - 1].startswith(_BEFORE_NAMES):
                    start -= 1
                diff = self._diff()
                lead, text = self._lines[end:start], self._lines[start : self._at]
                diffs.append(replace(diff, lead=b"".join(lead), text=b"".join(text)))
                end, is_in_header = self._at, False
                continue
            line = self._line()
            is_in_header |= bool(MAIL_START.match(line))
            if line.startswith(b"*** ") and self._line(2).startswith(b"***************"):
                raise self._error("it is a context diff. Make it again with `diff -u`")
            if re.match(rb"(?:Binary files|Files) .* and .* differ\s*$", line):
                raise self._error("a binary file's content is missing. Use `git diff --binary`")
            if _HUNK.match(line) and not is_in_header:
                raise self._error("this hunk follows stray lines. Check the counts of the last")
            self._at += 1
        rest = b"".join(self._lines[end:])
        if not diffs and b"\0" in rest:
            raise PatchError("it is compressed, or saved as UTF-16. Save it as plain UTF-8")
        if not diffs and b"\r@@ -" in rest:
            raise PatchError("its lines end in carriage returns alone. Save it with line feeds")
        if not diffs and re.search(rb"^\s*@@ -\d", rest, re.MULTILINE):
            raise PatchError("no `---` and `+++` lines name the file that its hunks are for")
        return diffs, rest

    def _line(self, ahead: int = 0) -> bytes:
        index = self._at + ahead
        line = self._lines[index] if index < len(self._lines) else b""
        return line if index else line.removeprefix(codecs.BOM_UTF8)

    def _error(self, problem: str) -> PatchError:
        return PatchError(f"at line {min(self._at + 1, len(self._lines))}, {problem}")

    def _starts_gits_diff(self) -> bool:
        return self._line().startswith(b"diff --git ") and bool(_GIT_FIELD.match(self._line(1)))

    def _starts_names(self) -> bool:
        starts = (b"--- ", b"+++ ", b"@@ -")
        return all(self._line(ahead).startswith(start) for ahead, start in enumerate(starts))

    def _diff(self) -> FileDiff:
        diff = self._gits_fields() if self._starts_gits_diff() else FileDiff(b"", b"", ())
        if self._line().startswith(b"GIT binary patch"):
            self._at += 1
            while self._line() and _BINARY_LINE.match(self._line()):
                self._at += 1
            return replace(diff, is_binary=True)
        if not self._starts_names():
            return diff
        old, new = self._line()[4:], self._line(1)[4:]
        self._at += 2
        hunks = []
        while self._line().startswith(b"@@ -"):
            # A carriage return after a file's name shows that the whole patch was saved with them.
            hunks.append(self._hunk(drops_returns=new.endswith(b"\r\n")))
        return replace(
            diff,
            names=tuple(name for name in map(_file_name, (old, new)) if name != "/dev/null"),
            hunks=tuple(hunks),
            creates=diff.creates or (_is_absent(old) and not hunks[0].side(without=b"+")),
            deletes=diff.deletes or (_is_absent(new) and not hunks[0].side(without=b"-")),
        )

    def _gits_fields(self) -> FileDiff:
        both, fields = self._line().removeprefix(b"diff --git ").rstrip(b"\r\n"), {}
        self._at += 1
        while field := _GIT_FIELD.match(self._line()):
            fields[field[1].decode()] = _unquoted(field[2])
            self._at += 1
        mode = fields.get("new mode") or fields.get("new file mode")
        if mode not in (None, *_MODES):
            raise self._error("it gives a mode that is neither a file's nor a link's")
        verb = "copy" if "copy to" in fields else "rename"
        old, new = fields.get(f"{verb} from"), fields.get(f"{verb} to")
        return FileDiff(
            b"",
            b"",
            # Unless the file moves, its two names are equally long.
            names=(_unquoted(both[len(both) // 2 + 1 :]),),
            creates="new file mode" in fields,
            deletes="deleted file mode" in fields,
            mode=mode,
            move=(old, new) if old and new else None,
            is_copy=verb == "copy",
            is_gits=True,
        )

    def _hunk(self, drops_returns: bool) -> DiffHunk:
        if not (heading := _HUNK.match(self._line())):
            raise self._error("the hunk's line numbers cannot be read")
        old, new = (int(size or 1) for size in heading.groups()[1:])
        start, rows = int(heading[1]) - bool(old), list[tuple[bytes, bytes]]()
        self._at += 1
        while old or new:
            line = self._line()
            if not line and not old == new <= _MOST_CUT_LINES:
                raise self._error(f"the file ends in the middle of {heading[0].decode()}")
            line = line.removesuffix(b"\n").removesuffix(b"\r" if drops_returns else b"") + b"\n"
            # Editors take the space off a line of context that is blank or starts with a tab.
            sign, line = (b" ", line) if line[:1] in b"\n\t" else (line[:1], line[1:])
            old, new = old - (sign != b"+"), new - (sign != b"-")
            if sign not in b" +-" or old < 0 or new < 0:
                raise self._error(f"the lines of {heading[0].decode()} are not as many as it says")
            self._at += 1
            if self._line().startswith(b"\\"):  # No newline at end of file
                line = line.removesuffix(b"\n")
                self._at += 1
            rows.append((sign, line))
        return DiffHunk(heading[0].decode(), start, tuple(rows))


def _unquoted(name: bytes) -> str:
    quoted = _QUOTED.match(name)
    return os.fsdecode(codecs.escape_decode(quoted[1])[0] if quoted else name)


def _file_name(line: bytes) -> str:
    """The name on a `---` or `+++` line. It can hold a space only if a tab or a quote ends it."""
    has_end = b"\t" in line or line.startswith(b'"')
    return _unquoted(line.strip().split(b"\t" if has_end else b" ")[0])


def _is_absent(line: bytes) -> bool:
    return _file_name(line) == "/dev/null" or bool(_EPOCH.search(line))


def _is_inside(path: str) -> bool:
    return "\0" not in path and {"", ".", "..", ".git"}.isdisjoint(path.lower().split("/"))


def _reversed(diff: FileDiff) -> FileDiff:
    signs, hunks, growth = {b"+": b"-", b"-": b"+", b" ": b" "}, [], 0
    for hunk in diff.hunks:
        rows = tuple((signs[sign], line) for sign, line in hunk.rows)
        hunks.append(replace(hunk, start=hunk.start + growth, rows=rows))
        growth += len(hunk.side(without=b"-")) - len(hunk.side(without=b"+"))
    old_mode = re.search(rb"^(?:old|deleted file) mode (\d+)", diff.text, re.MULTILINE)
    return replace(
        diff,
        hunks=tuple(hunks),
        creates=diff.deletes,
        deletes=diff.creates,
        mode=old_mode[1].decode() if old_mode else None,
        move=diff.move and (diff.move[1], diff.move[0]),
    )


class _Application:
    """The diffs of one patch, as they are applied in turn."""

    def __init__(
        self, scratch: ScratchRepository, tree: TreeBuilder, strip: int, is_reversed: bool
    ) -> None:
        self._scratch, self._tree = scratch, tree
        self._strip, self._is_reversed = strip, is_reversed
        self.edits: dict[str, Entry | None] = {}
        self.fuzz = 0
        self.doubtful: list[str] = []

    def apply(self, diff: FileDiff) -> None:
        source, path = self._source_and_target(diff)
        # git writes a copy against the file as it was before the whole patch.
        old = self._tree.file(source) if diff.is_copy else self._file(source)
        content = self._content(old)
        only_adds = diff.hunks and not any(h.start or h.side(without=b"+") for h in diff.hunks)
        if not (old or diff.creates or only_adds):
            raise PatchError(f"it edits {source}, and there is no such file")
        if diff.creates and content:
            raise PatchError(f"it creates {path}, which exists already")
        if diff.is_binary:
            content = self._patched_by_git(diff, path, content if old else None)
        else:
            content = self._patched(diff, path, content)
        if diff.deletes and content:
            raise PatchError(f"it deletes {path}, which has other lines too")
        if source != path and not diff.is_copy:
            self.edits[source] = None
        mode = diff.mode or (old.mode if old else _FILE_MODE)
        entry = None if diff.deletes else Entry(mode, self._scratch.write("blob", content))
        self.edits[path] = entry

    def _file(self, path: str) -> Entry | None:
        return self.edits[path] if path in self.edits else self._tree.file(path)

    def _content(self, entry: Entry | None) -> bytes:
        if not entry:
            return b""
        self._scratch.need([entry.id], self._tree.source)
        return self._scratch.read(entry.id)

    def _source_and_target(self, diff: FileDiff) -> tuple[str, str]:
        paths = diff.paths(self._strip)
        if not paths or (diff.move and len(paths) != 2):
            raise PatchError(f"with -p{self._strip}, it names a file that is not in the source")
        if diff.move:
            return paths[0], paths[1]
        # Of `x.orig` and `x`, patch takes the one that exists, and then the shorter.
        path = min(paths, key=lambda one: (not self._file(one), one.count("/"), len(one)))
        return path, path

    def _patched(self, diff: FileDiff, path: str, content: bytes) -> bytes:
        lines, result = BytesIO(content).readlines(), list[bytes]()
        done = offset = 0
        for number, hunk in enumerate(diff.hunks, start=1):
            name = f"hunk {number} of {path}, `{hunk.heading}`"
            if not (found := _place(hunk, lines, hunk.start + offset, done)):
                raise PatchError(f"{name}, does not apply")
            at, fuzz = found
            if diff.is_gits and at != hunk.start and not _suits_git(hunk, lines, done, found):
                self.doubtful.append(name)
            offset, self.fuzz = at - hunk.start, max(self.fuzz, fuzz)
            for sign, line in hunk.rows:
                if sign != b" ":
                    result += lines[done:at] + [line] * (sign == b"+")
                    done = at + (sign == b"-")
                at += sign != b"+"
        result += lines[done:]
        ended = (line if line.endswith(b"\n") else line + b"\n" for line in result[:-1])
        return b"".join([*ended, *result[-1:]])

    def _patched_by_git(self, diff: FileDiff, path: str, content: bytes | None) -> bytes:
        """A binary file after its diff, which only git can apply."""
        fields = re.findall(rb"^(?:index|new file mode|deleted file mode) .*\n", diff.text, re.M)
        data = diff.text[diff.text.index(b"GIT binary patch") :]
        with tempfile.TemporaryDirectory() as directory:
            file = Path(directory, "file")
            if content is not None:
                file.write_bytes(content)
            git = Git(file.parent, {"GIT_CEILING_DIRECTORIES": str(file.parents[1])})
            patch = b"".join([b"diff --git a/file b/file\n", *fields, data])
            if git.attempt("apply", *["--reverse"] * self._is_reversed, stdin=patch).status:
                raise PatchError(f"its binary diff of {path} does not apply")
            return file.read_bytes() if file.exists() else b""


def _place(hunk: DiffHunk, lines: list[bytes], guess: int, done: int) -> tuple[int, int] | None:
    """The index at which a hunk fits, and the fuzz that takes. `done` lines are past editing."""
    old, (before, after) = hunk.side(without=b"+"), hunk.context
    if not old:
        return (guess, 0) if guess >= done else None
    context = max(before, after)
    for fuzz in range(min(MOST_FUZZ, context) + 1):
        # A hunk has less context at one end only because the file ends there.
        head, tail = fuzz + before - context, fuzz + after - context
        is_at_start, is_at_end = head < 0 and hunk.start <= 0, tail < 0
        head, tail = max(head, 0), max(tail, 0)
        wanted, last = old[head : len(old) - tail], len(lines) - len(old) + tail
        places = [0] if is_at_start else [last] if is_at_end else _outwards(guess, done, last)
        for at in places:
            is_free = at + (0 if is_at_end else before) >= done and 0 <= at <= last
            if is_free and lines[at + head : at + len(old) - tail] == wanted:
                return at, fuzz
    return None


def _suits_git(hunk: DiffHunk, lines: list[bytes], done: int, found: tuple[int, int]) -> bool:
    """Whether git moves a hunk to the same place. It moves none away from a file's first line."""
    return hunk.start > 0 and _place(hunk, lines, hunk.start, done) == found


def _outwards(guess: int, first: int, last: int) -> Iterator[int]:
    """The indexes up to `last` and back to `first`, by their distance from a guess, later first."""
    later, earlier = range(max(guess, 0), last + 1), range(min(guess - 1, last), first - 1, -1)
    return heapq.merge(later, earlier, key=lambda at: abs(at - guess))
