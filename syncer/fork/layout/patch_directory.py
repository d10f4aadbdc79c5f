"""A directory of patch files in one commit of the fork: their order, their names, and their lists.

A `series` file gives the order, as it does for quilt, and syncer edits it. A build file that lists
the patches is in a language of its own, so syncer only tells which of its lines to change.
"""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from io import BytesIO

from syncer.errors import RefusedError, UsageError
from syncer.fork.base import Sources
from syncer.git.objects import Entry, ObjectId, blobs_of, directories_of, short

SERIES = "series"
SUFFIXES = (".patch", ".diff")

_COMMENT = re.compile(r"(?:^\ufeff?|\s)#.*")
_NUMBER = re.compile(r"(\d{1,4})([-_])")
_PULL = re.compile(r"(?<![a-z])((?:pr|pull)[-_]?)(\d{1,9})(?![\da-z])", re.IGNORECASE)
_SHA = re.compile(r"(?<![\da-z])(?=\d*[a-f])[\da-f]{7,40}(?![\da-z])")
_LONGEST_TITLE = 52
_MOST_ZS = 100
_BUILD_COMMENT = re.compile(r"(?:^|\s)(?:#|//\s).*")
_NO_BUILD_FILE = re.compile(
    r"(?:^|/)(?:changelog|changes|news|readme|todo|copyright|syncer\.toml|series)[^/]*$"
    r"|\.(?:md|rst|patch|diff|c|cc|cpp|h|td|ll|mlir)$",
    re.IGNORECASE,
)
# A path or a Bazel label, such as `patches/fix.patch` or `//third_party/llvm:fix.patch`.
_MENTION = re.compile(r"(?<![\w.+@$-])(?:([\w.+@$-]+)[/:])?([\w.+@-]+\.(?:patch|diff))(?![\w.-])")


class PatchFileError(UsageError):
    """The patch files of one of the fork's commits cannot be read, or do not apply."""


@dataclass(frozen=True)
class PatchFile:
    """A file that the fork applies to its pin."""

    name: str
    """Its path below the directory."""
    entry: Entry
    strip: int | None = None
    """The N of `patch -pN`. Only a series states it."""
    is_reversed: bool = False


class PatchDirectory:
    """The directory as one of the fork's commits has it. git keeps no empty one, so it may lack."""

    def __init__(self, session: Sources, commit: ObjectId) -> None:
        self._session, self._repo, self.commit = session, session.fork.repo, commit
        self.path = session.fork.config.fork.patches
        self.entries = self._repo.entries(commit, "-r", "--", self.path)
        """All that is in it, by the path from the fork's root."""
        if self.path in self.entries:
            raise UsageError(
                f"{self.path} is no directory. Correct fork.patches in {session.fork.config_path}."
            )
        series = self.entries.get(self.place(SERIES))
        self.series = BytesIO(self._read(SERIES, series)).readlines() if series else None
        """The lines of the series, if it has one."""
        self.line_of: dict[str, int] = {}
        """The index of each file's line in the series."""
        self.files = tuple(self._by_name() if self.series is None else self._listed(self.series))
        """In the order of application."""

    def place(self, name: str) -> str:
        return f"{self.path}/{name}"

    def texts(self) -> dict[PatchFile, bytes]:
        self._session.scratch.need(blobs_of([file.entry for file in self.files]), self._repo)
        return {file: self._read(file.name, file.entry) for file in self.files}

    def error(self, name: str, problem: str, advice: str) -> PatchFileError:
        return PatchFileError(f"{self.place(name)}, at {short(self.commit)}: {problem}. {advice}")

    def _read(self, name: str, entry: Entry) -> bytes:
        if not entry.is_regular_file:
            raise self.error(name, "it is a link", "Put the file itself there.")
        self._session.scratch.need([entry.id], self._repo)
        return self._session.scratch.read(entry.id)

    def _by_name(self) -> Iterator[PatchFile]:
        for path, entry in sorted(self.entries.items()):
            directory, name = posixpath.split(path)
            if directory == self.path and name.lower().endswith(SUFFIXES):
                yield PatchFile(name, entry)

    def _listed(self, series: Sequence[bytes]) -> Iterator[PatchFile]:
        if any(b"\0" in line or b"\r" in line.rstrip() for line in series):
            problem = "it is not UTF-8 text whose lines end in line feeds"
            raise self.error(SERIES, problem, "Save it again as that.")
        for index, words in enumerate(map(_words, series)):
            if not words:
                continue
            name, options, where = posixpath.normpath(words[0]), words[1:], f"line {index + 1}"
            if not (entry := self.entries.get(self.place(name))):
                problem = f"{where} names {name!r}, which is not in the directory"
                raise self.error(SERIES, problem, "Commit that file, or remove the line.")
            if name in self.line_of:
                raise self.error(SERIES, f"{where} names {name} again", "Remove that line.")
            if odd := [option for option in options if not re.fullmatch(r"-p\d|-R", option)]:
                raise self.error(SERIES, f"{where} has {odd[0]!r}", "Only -pN and -R are read.")
            self.line_of[name] = index
            strip = next((int(option[2:]) for option in options if option != "-R"), 1)
            yield PatchFile(name, entry, strip, "-R" in options)


def _words(line: bytes) -> list[str]:
    """A line of a series, as a file's name and its options. Empty for a comment."""
    return _COMMENT.sub("", os.fsdecode(line)).removeprefix("\ufeff").split()


def series_with_new(series: Sequence[bytes], name: str) -> list[bytes]:
    """A series with one more file at its end."""
    end = b"\r\n" if series and series[0].endswith(b"\r\n") else b"\n"
    return [*(line if line.endswith(b"\n") else line + end for line in series), name.encode() + end]


def series_with_old(series: Sequence[bytes], before: Sequence[bytes], index: int) -> list[bytes]:
    """A series with a line back that a bump took out, among the comments that it had `before`."""
    at = 0
    for line in before[:index]:
        at += list(series[at : at + 1]) == [line]
    # During a pause, a person may have edited the series. The line still goes after every file.
    at = max([at, *(place + 1 for place, line in enumerate(series) if _words(line))])
    lines = [*series[:at], before[index], *series[at:]]
    return [*(line if line.endswith(b"\n") else line + b"\n" for line in lines[:-1]), lines[-1]]


def ids_in_name(name: str) -> list[str]:
    """The PRs and the commits that a file's name gives, as a commit message would write them."""
    return [*(f"PR {number}" for _, number in _PULL.findall(name)), *_SHA.findall(name)]


@dataclass(frozen=True)
class NewPatch:
    """What a new file's name can be made from."""

    title: str
    pr: int | None
    commit: ObjectId | None
    """The upstream commit that it picks or reverts."""
    is_revert: bool


def name_like(
    neighbours: Sequence[str], patch: NewPatch, taken: Collection[str], after: str = ""
) -> str:
    """A name in the style of most `neighbours`, which is not `taken` and sorts `after` another."""
    names = [posixpath.basename(name) for name in neighbours] or ["0000-Title.patch"]

    def most(read: Callable[[str], re.Match[str] | None]) -> list[re.Match[str]]:
        found = [match for name in names if (match := read(name))]
        return found if 2 * len(found) > len(names) else []

    stem = re.sub(r"[^A-Za-z0-9]+", "-", patch.title)[:_LONGEST_TITLE].strip("-") or "patch"
    stem = stem.lower() if most(re.compile("[^A-Z]*$").match) else stem
    if patch.pr and (pulls := most(_PULL.search)):
        stem = f"{'revert-' * patch.is_revert}{pulls[-1][1]}{patch.pr}"
    elif patch.commit and (shas := most(_SHA.search)):
        stem = "revert-" * patch.is_revert + patch.commit[: len(shas[-1][0])]
    if numbers := most(_NUMBER.match):
        digits, separator = max(numbers, key=lambda number: int(number[1])).groups()
        stem = f"{int(digits) + 1:0{len(digits)}}{separator}{stem}"
    suffixes = Counter(suffix for suffix in SUFFIXES for name in names if name.endswith(suffix))
    suffix, used = max(SUFFIXES, key=suffixes.__getitem__), {name.lower() for name in taken}
    # `_` sorts after the suffix's dot, so a PR's second commit follows its first.
    stems = [stem, *(f"{stem}_{number}" for number in range(2, len(used) + 2))]
    for start in ("", *("z" * size + "-" for size in range(1, _MOST_ZS))):
        name = next(name for one in stems if (name := start + one + suffix).lower() not in used)
        if name > after:
            return name
    raise RefusedError(f"No name for a patch sorts after {after}. Add a `{SERIES}` file.")


def list_problems(session: Sources, old: PatchDirectory, new: PatchDirectory) -> Iterator[str]:
    """The lines to change in the build files that list the patches, for them to agree with `new`.

    A file counts as a list if it names at least half of the patches, as they were or as they are.
    """
    had, has = ({posixpath.basename(file.name): file for file in one.files} for one in (old, new))
    parents = {posixpath.basename(posixpath.dirname(new.place(f.name))) for f in has.values()}
    parents.add(posixpath.basename(new.path))
    for path, text in build_files_naming(session, new, {*had, *has}):
        lines, is_beside = dict(_mentions(text, parents)), posixpath.dirname(path) == new.path
        if not any(names and 2 * len(lines.keys() & names) >= len(names) for names in (had, has)):
            continue
        ours = {
            name: number
            for name, (number, has_directory) in lines.items()
            if name in had or name in has or has_directory or is_beside
        }
        for name, number in ours.items():
            if name not in has:
                yield f"remove {name} from line {number} of {path}, as it is no longer applied"
        last = max(ours.values())
        for name in (name for name in has if name not in ours):
            yield f"add {has[name].name} to the list of patches in {path}, after line {last}"


def _mentions(text: str, parents: Collection[str]) -> Iterator[tuple[str, tuple[int, bool]]]:
    """The patches that a file names in no other directory than its `parents`.

    Each comes with its line's number, and with whether the file says its directory.
    """
    for number, line in enumerate(text.split("\n"), start=1):
        for parent, name in _MENTION.findall(line):
            if parent in ("", ".", *parents) or parent.startswith("$"):
                yield name, (number, parent in parents)


def build_files_naming(
    session: Sources, directory: PatchDirectory, names: Iterable[str]
) -> Iterator[tuple[str, str]]:
    """The path of each build file that has one of these names in it, and its text less comments."""
    fork, scratch, commit = session.fork, session.scratch, directory.commit
    if not (patterns := [word for name in names for word in ("-e", name)]):
        return
    paths: Collection[str] = ()
    if fork.repo.partial_filter:
        # A search of all would fetch every file of a blobless clone, one at a time.
        places = (directory.place(SERIES), fork.config.fork.pin_file)
        near = {f"{parent}/" for place in places for parent in directories_of(place)}
        found = fork.repo.entries(commit) | fork.repo.entries(commit, "--", *near)
        paths = files = {path: entry for path, entry in found.items() if entry.is_regular_file}
        scratch.need(blobs_of(files.values()), fork.repo)
    listed = fork.repo.git.optional("grep", "-lIFz", *patterns, commit, "--", *paths) or ""
    for found_in in listed.split("\0")[:-1]:
        if not _NO_BUILD_FILE.search(path := found_in.removeprefix(f"{commit}:")):
            lines = fork.repo.blob(ObjectId(found_in)).decode(errors="replace").split("\n")
            yield path, "\n".join(_BUILD_COMMENT.sub("", line) for line in lines)
