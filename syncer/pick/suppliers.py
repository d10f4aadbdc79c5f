"""Finds the upstream commits that may supply what a build lacks.

The cache has no file contents, so the search narrows before it fetches. Trees alone tell which
files changed between the base and the pick. One version of each is read, nearest first, until one
declares the name anew. Only then are that file's other versions fetched, to see who added it.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from difflib import SequenceMatcher
from functools import cache
from pathlib import PurePosixPath
from typing import NamedTuple

from syncer.fork.state import ForkState
from syncer.git.objects import Entry, FileChange, ObjectId, blobs_of
from syncer.git.tree_builder import TreeBuilder
from syncer.pick.causes import Edit, FileHistories
from syncer.pick.diagnostics import Diagnostic

# How many of the changed files have been read after each fetch.
_BATCHES = (16, 128, 1024, 4096)
_FILES_TRACED = 4
_NAMES_OF_A_LINE = 6
_LINES_ABOVE = 50


class Guess(NamedTuple):
    """A commit that may cure an error."""

    commit: ObjectId
    name: str
    """The name or file that it supplies."""
    needed_by: ObjectId


class Suppliers:
    """Makes guesses for the errors of one build. `picks` are the upstream commits in its tree."""

    def __init__(self, state: ForkState, built: TreeBuilder, picks: Sequence[ObjectId]) -> None:
        self._state, self._session, self._built = state, state.session, built
        self._scratch, self._mirror = state.session.scratch, state.session.upstream.mirror
        self._picks = sorted(picks, key=state.session.upstream.graph.rank)
        self._changes_before, self._histories = cache(self._find_changes), FileHistories(state)
        self._session.patches.load(picks)

    def guesses(self, error: Diagnostic) -> Iterator[Guess]:
        """Yield the commits that may cure an error, the likeliest first.

        Each further one costs more fetches, so take only as many as are needed.
        """
        if not self._picks:
            return
        path = self._upstream_path(error.path)
        near = list(filter(None, [path, *map(self._upstream_path, error.related)]))
        text = self._built_text(path)
        line = "".join(text.split("\n")[error.line - 1 : error.line]).strip()
        user = self._pick_that_adds(path, line)
        horizon = user or self._picks[-1]
        touching = (p for p in self._picks[::-1] if self._session.patches.patch(p).paths & {*near})
        needed_by = user or next(touching, horizon)

        def named(name: str, commits: Iterator[ObjectId]) -> Iterator[Guess]:
            return (Guess(commit, name, needed_by) for commit in commits)

        if not user:
            yield from named(error.name or path, self._rewriting(horizon, path, line))
        if error.kind == "file":
            yield from named(error.name, self._adding_file(horizon, error.name))
            return
        files = self._nearest_first(horizon, error, near, includes(text))
        if error.name and error.scope != "std":
            yield from named(error.name, self._declaring(horizon, error.name, error.scope, files))
        if error.name:
            yield from named(error.name, self._adding_includes(horizon, path))
        for name in [name for name in identifiers(line) if name != error.name][:_NAMES_OF_A_LINE]:
            yield from named(name, self._declaring(horizon, name, "", files[: _BATCHES[0]]))
        if user:
            yield from named(error.name or path, self._writing_above(user, path, text, error.line))

    def _upstream_path(self, logged: str) -> str:
        """Upstream's name for a file in the log, which a build may have given from anywhere."""
        parts = [part for part in PurePosixPath(logged).parts if part not in ("/", "..")]
        ends = ["/".join(parts[start:]) for start in range(len(parts))]
        if whole := next((end for end in ends if self._built.file(end)), None):
            return whole
        picked = (path for pick in self._picks for path in self._session.patches.patch(pick).paths)
        changed = (*sorted(picked), *self._changes_before(self._picks[-1])) if ends else ()
        return next((path for path in changed if path.endswith(f"/{ends[0]}")), "")

    def _pick_that_adds(self, path: str, line: str) -> ObjectId | None:
        for pick in reversed(self._picks if line else ()):
            for change in self._session.patches.patch(pick).changes:
                if change.path == path:
                    self._fetch([change.old, change.new])
                    if self._text(change.new).count(line) > self._text(change.old).count(line):
                        return pick
        return None

    def _rewriting(self, horizon: ObjectId, path: str, line: str) -> Iterator[ObjectId]:
        """The commits that took a failing line away, as one does before a name is deleted."""
        if not (identifiers(line) and (change := self._changes_before(horizon).get(path))):
            return
        self._fetch([change.new])
        if self._text(change.new).count(line) < self._built_text(path).count(line):
            for edit in self._edits(horizon, path):
                if self._text(edit.new).count(line) < self._text(edit.old).count(line):
                    yield edit.commit

    def _writing_above(
        self, pick: ObjectId, path: str, built: str, number: int
    ) -> Iterator[ObjectId]:
        """The commits that wrote what upstream has just above a pick's line, and the fork lacks.

        They may have changed the type of a variable, or of the function that the line is in.
        """
        [change] = (c for c in self._session.patches.patch(pick).changes if c.path == path)
        ours, theirs = built.split("\n"), self._text(change.new).split("\n")
        blocks = SequenceMatcher(None, ours, theirs).get_matching_blocks()
        end = next((b + number - 1 - a for a, b, size in blocks if a < number <= a + size), 0)
        lacking = set(theirs[max(0, end - _LINES_ABOVE) : end]) - set(ours)
        if lacking:
            writers = self._adding(pick, path, lambda text: lacking & set(text.split("\n")))
            yield from reversed(list(writers))

    def _adding_file(self, horizon: ObjectId, wanted: str) -> Iterator[ObjectId]:
        """The commits that add a file, or the rule that generates it."""
        parts, changes = PurePosixPath(wanted).parts, self._changes_before(horizon)

        def shared_end(path: str) -> int:
            pairs = zip(path.split("/")[::-1], parts[::-1], strict=False)
            return [*(ours == theirs for ours, theirs in pairs), False].index(False)

        new = [p for p, c in changes.items() if c.new and shared_end(p) and not self._built.file(p)]
        for path in sorted(new, key=shared_end, reverse=True)[:_FILES_TRACED]:
            yield from [edit.commit for edit in self._edits(horizon, path) if not edit.old][-1:]
        # MLIR's rules name only the stem of Ops.h.inc.
        stem = PurePosixPath(wanted).name.removesuffix(".inc").removesuffix(".h")
        rules = [c for path, c in changes.items() if path.endswith(("CMakeLists.txt", ".cmake"))]
        self._fetch([change.new for change in rules])
        for path, _, entry in rules:
            if stem in self._text(entry) and stem not in self._built_text(path):
                yield from self._adding(
                    horizon, path, lambda text: {stem} if stem in text else set()
                )

    def _adding_includes(self, horizon: ObjectId, path: str) -> Iterator[ObjectId]:
        if path in self._changes_before(horizon):
            yield from self._adding(horizon, path, includes)

    def _declaring(
        self, horizon: ObjectId, name: str, scope: str, files: Sequence[FileChange]
    ) -> Iterator[ObjectId]:
        """The commits that declare a name, or change its declaration, in any of these files."""
        for start, end in zip((0, *_BATCHES), _BATCHES, strict=False):
            self._fetch([change.new for change in files[start:end]])
            hits = {}
            for path, _, entry in files[start:end]:
                text = self._text(entry)
                if theirs := declarations(text, name, path):
                    ours = declarations(self._built_text(path), name, path)
                    if theirs - ours:
                        hits[path] = (scope not in text, bool(ours))
            for path in sorted(hits, key=hits.__getitem__)[:_FILES_TRACED]:
                yield from self._adding(horizon, path, lambda t: declarations(t, name, path))  # noqa: B023

    def _adding(
        self, horizon: ObjectId, path: str, find: Callable[[str], set[str]]
    ) -> Iterator[ObjectId]:
        """The commits that give a file what `find` sees in upstream's version and not in ours."""
        if not (edits := self._edits(horizon, path)):
            return
        found = {entry: find(self._text(entry)) for e in edits for entry in (e.old, e.new)}
        ours = find(self._built_text(path))
        if not ours:
            yield from [e.commit for e in edits if found[e.new] and not found[e.old]][-1:]
        wanted = found[edits[-1].new] - ours
        last_to_add = {
            item: e.commit for e in edits for item in wanted & found[e.new] - found[e.old]
        }
        yield from (edit.commit for edit in edits if edit.commit in last_to_add.values())

    def _nearest_first(
        self, horizon: ObjectId, error: Diagnostic, near: Sequence[str], included: set[str]
    ) -> list[FileChange]:
        """The changed files that could declare a name, or for the linker define it."""
        homes = near or [p for pick in self._picks for p in self._session.patches.patch(pick).paths]
        directories = {_directories(home) for home in homes}
        stems = {PurePosixPath(name).name.partition(".")[0] for name in (*included, *homes)}
        suffixes = (*HEADERS, *SOURCES) if error.kind == "symbol" else HEADERS
        is_test = self._session.fork.tests

        def distance(change: FileChange) -> tuple[bool, bool, bool, int]:
            path, own = change.path, _directories(change.path)
            stem = path.rpartition("/")[2].partition(".")[0]
            shared = max((len(own & home) for home in directories), default=0)
            is_named = stem in stems or stem in (error.name, error.scope)
            return path not in near, not is_named, path in is_test, -shared

        changes = self._changes_before(horizon).values()
        files = (c for c in changes if c.new and (c.path.endswith(suffixes) or c.path in near))
        return sorted(files, key=distance)

    def _find_changes(self, horizon: ObjectId) -> dict[str, FileChange]:
        """What upstream changed from the base until just before a pick."""
        scratch, upstream = self._scratch, self._session.upstream
        is_landed = horizon in upstream.graph
        end = self._session.patches.patch(horizon).before if is_landed else upstream.tip
        start = scratch.tree_of(self._state.ancestry.last_merged)
        patch = scratch.diff(start, scratch.tree_of(end), self._mirror)
        return {change.path: change for change in patch.changes}

    def _edits(self, horizon: ObjectId, path: str) -> list[Edit]:
        """Upstream's edits to one file between the base and a pick, oldest first."""
        found = self._histories.edits_before(horizon, path)
        self._fetch([entry for edit in found for entry in (edit.old, edit.new)])
        return found

    def _fetch(self, entries: Sequence[Entry | None]) -> None:
        self._scratch.need(blobs_of(entries), self._mirror)

    def _built_text(self, path: str) -> str:
        entry = self._built.file(path) if path else None
        self._scratch.need(blobs_of([entry]), self._built.source)
        return self._text(entry)

    def _text(self, entry: Entry | None) -> str:
        if not (entry and entry.is_regular_file):
            return ""
        return self._scratch.read(entry.id).decode(errors="replace")


def _directories(path: str) -> frozenset[str]:
    """The names of a file's directories, without `include`, `lib` and `src`."""
    return frozenset(path.split("/")[:-1]) - {"include", "lib", "src"}


TABLEGEN = (".td", ".def")
HEADERS = (".h", ".hh", ".hpp", ".hxx", ".inc", ".inl", ".in", ".cmake", *TABLEGEN)
SOURCES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".hip")

_INCLUDE = re.compile(r'^[ \t]*#?[ \t]*include[ \t]*["<]([^">\n]+)', re.MULTILINE)
_INTRODUCER = re.compile(
    r"\b(?:class|struct|union|enum|namespace|using|concept|define) +(?:[A-Z_]+ +)?$|\btypedef\b"
)
_TYPE = re.compile(r"(?:[\w:<>,*&\[\]. ]|\([^()]*\))*(?:[\w>)] |[*&] ?)(?:[\w<>]+::)*")
_STATEMENT = re.compile(r"\b(?:return|else|new|delete|case|throw|goto|if|while|for)\b|<<|&& $")
_COMMENT = re.compile(r"\s*(?:/\*|\* )|.*//")
_AFTER_DECLARED = re.compile(r" ?(?:[(;={}\[,:]|[A-Z_]+\b|$)")
_LONGEST_DECLARATION = 1000
_ACCESSOR = re.compile(r"(?:get|set|has|is)([A-Z]\w*?)(?:Attr|Mutable|AttrName)?")
_ENCODING = re.compile(r"(?:_(?:e32|e64|dpp8?|sdwa|t16|fake16|vi|gfx\w+))+$")
_KEYWORD = re.compile(
    "auto|bool|break|case|char|class|const|constexpr|double|else|enum|float|for|inline|int|long"
    "|namespace|new|nullptr|return|short|signed|sizeof|static|static_assert|static_cast|std|struct"
    "|switch|template|this|true|false|typename|unsigned|using|virtual|void|while|override|NULL"
)


def declarations(text: str, name: str, path: str) -> set[str]:
    """Each declaration of a name in a file, with its parameters, and with spaces normalised."""
    if path.endswith(TABLEGEN):
        return _records(text, name)
    found = set()
    for match in re.finditer(rf"{re.escape(name)}\b(?<!\w{re.escape(name)})", text):
        start = text.rfind("\n", 0, match.start()) + 1
        before = re.sub(r"\s+", " ", text[start : match.start()])
        if _COMMENT.match(before):
            continue
        following = text[match.end() : match.end() + _LONGEST_DECLARATION]
        if before.endswith(("(", "(*")) and re.match(r"\) ?\(", following):
            # A pointer to a function, or a function whose name is shielded from macros.
            before = before.removesuffix("*").removesuffix("(")
            following = following[1:]
        after = re.sub(r"\s+", " ", _to_end_of_parameters(following))
        if _declares(before, after, path):
            found.add(f"{before}{name}{after}".strip())
    return found


def includes(text: str) -> set[str]:
    """The names in a file's include directives."""
    return set(_INCLUDE.findall(text))


def identifiers(line: str) -> list[str]:
    """The names that a line of source uses, with the functions first."""
    code = re.sub(r'"(?:\\.|[^"\\])*"|//.*', "", line)
    names = (*re.findall(r"\b([A-Za-z_]\w\w+) ?[(<]", code), *re.findall(r"\b[A-Za-z_]\w\w+", code))
    return [name for name in dict.fromkeys(names) if not _KEYWORD.fullmatch(name)]


def _declares(before: str, after: str, path: str) -> bool:
    before = re.split(r"[;{}]|\b(?:public|private|protected):", before)[-1].lstrip()
    if _INTRODUCER.search(before):
        return True
    if not _AFTER_DECLARED.match(after) or after.startswith("::"):
        return False
    if re.fullmatch(r"(?:\w+(?: ?= ?\w+)?, )*|(?:\w+::)+|~", before):
        # An enumerator, a constructor, or a function whose type is on the line above.
        return path.endswith(HEADERS) or not after.rstrip().endswith(";")
    return bool(_TYPE.fullmatch(before)) and not _STATEMENT.search(before)


def _to_end_of_parameters(rest: str) -> str:
    """The rest of the line, and further lines while a parenthesis is open."""
    depth = 0
    for mark in re.finditer(r"[()\n{]|//", rest):
        depth += {"(": 1, ")": -1}.get(mark[0], 0)
        if mark[0] not in "()" and depth <= 0:
            return rest[: mark.end() if mark[0] == "{" else mark.start()].rstrip()
    return rest


def _records(text: str, name: str) -> set[str]:
    """The lines from which TableGen, or a table of macros, may make a name."""
    stems = {name, _ENCODING.sub("", name), name.removeprefix("OPT_")}
    if accessor := _ACCESSOR.fullmatch(name):
        word = accessor[1]
        snake = re.sub(r"(?<=[a-z\d])(?=[A-Z])", "_", word).lower()
        stems |= {name[0].upper() + name[1:], f"Feature{word}"}
        stems |= {f"${word[0].lower()}{word[1:]}", f"${snake}"}
    found = set()
    for stem in (stem for stem in stems if stem and stem in text):
        # A record's name may have a prefix that the generated one lacks: int_, or a dialect's.
        for match in re.finditer(rf"{re.escape(stem)}\b(?<![^\W_]{re.escape(stem)})", text):
            start, end = text.rfind("\n", 0, match.start()) + 1, text.find("\n", match.end())
            if not _COMMENT.match(text[start : match.start()]):
                found.add(" ".join(text[start : end if end > 0 else None].split()))
    return found
