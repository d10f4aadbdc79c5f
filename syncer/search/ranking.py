"""Ranking upstream's commits as cures of a failure, without building any.

The failure is a query, and each commit a document. The query's words come from the failure's
message, pass and stack, the files behind its rule, its GPU, and its input. A commit's come from its
message, its paths and its edits. A word counts for more the fewer commits have it. The score is
then weighed by how much the commit looks like a fix, and by what it would cost to build.

The weights are tuned on the two benchmarks of `find-fix`. A wrong order costs
builds, and never a wrong answer, since every cure is proved by a build.
"""

import math
import re
import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

from syncer.fork.bugs import NAMES_A_BUG
from syncer.fork.state import ForkState
from syncer.git.diffs import diff_text
from syncer.git.objects import EMPTY_TREE, ObjectId, blobs_of
from syncer.git.tree_builder import TreeBuilder, part_of
from syncer.progress import stage
from syncer.search.crashes import crash_behind
from syncer.validate.results import Level, Result

# The cache has no file contents, so edits are fetched only for the best commits by their words.
_READ_IN_FULL, _MOST_FILES_READ = 300, 20
_MOST_INPUT_BYTES = 1 << 16
_SHORTEST_PHRASE = 12
_INNERMOST_FRAMES = 3

Words = dict[str, float]
"""Each word's weight."""

_IDENTIFIER = re.compile(r"[A-Za-z][A-Za-z0-9_]+")
_PART = re.compile(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z]+\d*")
_ENDING = re.compile(r"(?<=\w{3})(ing|ed|es|s|e)$")
_DIRECTORIES = re.compile(r"(?<![\w.])/(?:[^\s/]+/)+")
_FRAME = re.compile(r"\bllvm::(?!sys::)(\w+)::")
_FILE_DIFF = re.compile(r"^diff --git a/(\d+) .*\n((?:(?!diff --git ).*\n)*)", re.MULTILINE)
_EDITED = re.compile(r"^(?:[-+](?![-+]{2} )|@@ .*? @@)(.*)", re.MULTILINE)
_MAY_BE_FIX = re.compile(
    r"\b(fix\w*|correct\w*|assert\w*|revert\w*|avoid|prevent|don't|do not|missing|invalid)\b",
    re.IGNORECASE,
)
_SAYS_HARMLESS = re.compile(r"\b(nfci?|typos?|comments?|clang-format|docs?|warnings?)\b", re.I)
_FILLERS = (
    "the and for with not that this from when can may has have are was but its into than then some "
    "should only also all any end exited status"
)
_NO_CODE = re.compile(r"(^|/)(docs?|manual)/|\.(md|rst)$")
_WIDELY_INCLUDED = (".h", ".hpp", ".td", ".def", ".inc")

# The back end's files that answer for a rule, by the start of the rule's name.
_BEHIND_RULES = {
    "wait-": "SIInsertWaitcnts waitcnt",
    "lds-race": "SIMemoryLegalizer SIInsertWaitcnts lds barrier fence",
    "out-of-bounds": "AMDGPUISelDAGToDAG SILoadStoreOptimizer offset address",
    "endless-loop": "SILowerControlFlow SIOptimizeExecMasking exec branch",
}
_BEHIND_HAZARDS = "GCNHazardRecognizer hazard"
_BEHIND_SPILLS = "SIRegisterInfo SIFrameLowering SILowerSGPRSpills spill"


class Ranking:
    """Orders some upstream commits by how likely each is to cure a failure."""

    def __init__(self, state: ForkState, commits: Sequence[ObjectId]) -> None:
        self._state, self._patches = state, state.session.patches
        self._paths = self._patches.paths_of(commits)
        found = state.session.scratch.commits(commits) if commits else {}
        self._messages = {commit: found[commit].message for commit in commits}
        self._edited: dict[ObjectId, Words] = {}

    @stage("Ranking upstream's changes")
    def order(self, failure: Result, suspicious: Collection[ObjectId]) -> list[ObjectId]:
        """The commits that could bear on a failure, likeliest first.

        The `suspicious` ones follow up, or revert, what the fork has picked.
        """
        query = _query(failure)
        documents = {c: self._described(c) for c in self._messages if self._may_cure(c, failure)}
        priors = {c: self._prior(c, failure) * (5 if c in suspicious else 1) for c in documents}
        places = set(_places(failure))
        for commit in documents:
            if any(PurePosixPath(path).stem in places for path in self._sources(commit)):
                priors[commit] *= 10
        ranked = _by_score(query, documents, priors)
        best, rest = ranked[:_READ_IN_FULL], ranked[_READ_IN_FULL:]
        self._read_edits(best)
        query |= _words(self._files_that_say(failure, best), 3)
        fuller = {commit: self._edited[commit] | documents[commit] for commit in best}
        return [*_by_score(query, fuller, priors), *rest]

    def _sources(self, commit: ObjectId) -> list[str]:
        paths = self._state.session.fork.tests.others(self._paths[commit])
        return [path for path in paths if not _NO_CODE.search(path)]

    def _may_cure(self, commit: ObjectId, failure: Result) -> bool:
        """Whether a commit edits source, or the failing test itself."""
        test = failure.case.removeprefix(f"{self._state.session.fork.prefix}/")
        return bool(self._sources(commit)) or test in self._paths[commit]

    def _described(self, commit: ObjectId) -> Words:
        """The words of a commit's message, and of its files' names."""
        subject, _, body = self._messages[commit].partition("\n")
        names = (PurePosixPath(path).stem for path in self._paths[commit])
        return _words([body], 0.6) | _words([subject, *names], 1)

    def _prior(self, commit: ObjectId, failure: Result) -> float:
        """How much a commit looks like a cure whatever the failure says, less for a long build."""
        message, sources = self._messages[commit], self._sources(commit)
        subject = message.partition("\n")[0]
        # A kernel that breaks a rule has compiled, so the fix of a crash is a fix like any other.
        says_bug = NAMES_A_BUG.search(subject) and not (
            failure.rules and "crash" in subject.lower()
        )
        prior = 8 if says_bug else 3 if _MAY_BE_FIX.search(subject) else 1.0
        prior *= 1.5 if prior == 1 and NAMES_A_BUG.search(message) else 1
        prior *= 0.3 if _SAYS_HARMLESS.search(subject) else 1
        is_test = self._state.session.fork.tests
        prior *= 2 if any(path in is_test for path in self._paths[commit]) else 1
        prior *= 0.7 if any(path.endswith(_WIDELY_INCLUDED) for path in sources) else 1
        prior *= max(map(_nearness_to_amdgpu, sources), default=1) if failure.arch else 1
        return prior / math.log2(2 + len(sources))

    def _readable(self, commit: ObjectId) -> list[str]:
        sources = self._sources(commit)
        return sources if len(sources) <= _MOST_FILES_READ else []

    def _read_edits(self, commits: Sequence[ObjectId]) -> None:
        """Note the words of commits' changed lines of source, and of the functions around those."""
        scratch = self._state.session.scratch
        if not (unread := [commit for commit in commits if commit not in self._edited]):
            return
        self._patches.load(unread)
        parts = [part_of(scratch, self._patches.patch(c), self._readable(c)) for c in unread]
        self._state.prefetch(parts)
        # Each file goes into a pair of trees under a number, so that one process compares all.
        files = [
            (c, change) for c, part in zip(unread, parts, strict=True) for change in part.changes
        ]
        mirror = self._state.session.upstream.mirror
        old = {str(n): change.old for n, (_, change) in enumerate(files) if change.old}
        new = {str(n): change.new for n, (_, change) in enumerate(files) if change.new}
        empty = TreeBuilder(scratch, EMPTY_TREE, mirror)
        before, after = (empty.copy().apply(side).write() for side in (old, new))
        diff = diff_text(scratch, scratch.diff(before, after, mirror)).decode(errors="replace")
        self._edited |= {commit: {} for commit in unread}
        for number, text in _FILE_DIFF.findall(diff):
            self._edited[files[int(number)][0]] |= _words(_EDITED.findall(text), 0.4)

    def _files_that_say(self, failure: Result, commits: Sequence[ObjectId]) -> Iterator[str]:
        """The names of the files that these commits edit, and that hold a crash's message."""
        crash = crash_behind(failure)
        phrases = re.split(r"[:`'\"]|\d+", crash.message.partition(" ")[2]) if crash else []
        phrase = max(map(str.strip, phrases), key=len, default="").encode()
        if len(phrase) < _SHORTEST_PHRASE:
            return
        scratch, tree = self._state.session.scratch, self._state.vendored_tree
        for path in {path for commit in commits for path in self._readable(commit)}:
            if any(phrase in scratch.read(blob) for blob in blobs_of([tree.file(path)])):
                yield PurePosixPath(path).stem


def odds_by_rank(ranked: Sequence[ObjectId], commits: Sequence[ObjectId]) -> list[float]:
    """How likely each of `commits` is to be the cure, given the best of them in order.

    About a quarter of the odds are spread evenly, so a wrong order costs a bisection two builds.
    """
    shares = {commit: rank**-1.5 for rank, commit in enumerate(dict.fromkeys(ranked), start=1)}
    return [shares.get(commit, 0) + 0.8 / len(commits) for commit in commits]


def _by_score(
    query: Words, documents: Mapping[ObjectId, Words], priors: Mapping[ObjectId, float]
) -> list[ObjectId]:
    shared = {commit: query.keys() & words.keys() for commit, words in documents.items()}
    holders = Counter(word for words in shared.values() for word in words)
    usual_size = sum(map(len, documents.values())) / max(len(documents), 1)

    def likeness(commit: ObjectId) -> float:
        words = documents[commit]
        found = sum(
            query[word] * words[word] * math.log(len(documents) / holders[word])
            for word in sorted(shared[commit])
        )
        # A long commit meets more of any query's words by chance.
        return found / (1 + 0.3 * len(words) / (usual_size + 1))

    scores = {commit: likeness(commit) for commit in documents}
    best = max(scores.values(), default=0) or 1
    # Most commits share a few words with any failure. The cube leaves only the close ones apart.
    odds = {commit: (0.05 + (scores[commit] / best) ** 3) * priors[commit] for commit in documents}
    return sorted(documents, key=odds.__getitem__, reverse=True)


def _query(failure: Result) -> Words:
    said = [failure.case, failure.detail, _DIRECTORIES.sub("", failure.log), failure.arch or ""]
    words = _words(_inputs(failure), 0.7) | _words(said, 1) | _words(_places(failure), 3)
    return {word: words[word] for word in words.keys() - _words([_FILLERS], 0).keys()}


def _places(failure: Result) -> list[str]:
    """Names for where in LLVM a failure lies: its pass, its stack, and what is behind its rule."""
    crash = crash_behind(failure)
    places = _FRAME.findall(failure.log)[:_INNERMOST_FRAMES]
    if crash and crash.pass_name:
        # The pass's name is often its file's, once the spaces are gone.
        places += [*crash.pass_name.split(), crash.pass_name.replace(" ", "")]
    for rule in failure.rules:
        known = [files for start, files in _BEHIND_RULES.items() if rule.startswith(start)]
        hazards = [_BEHIND_HAZARDS] if failure.failed_at is Level.COMPILED else []
        places += " ".join(known or hazards).split()
    if (used := failure.resources) and (used.vgpr_spills or used.sgpr_spills):
        places += _BEHIND_SPILLS.split()
    return places


def _inputs(failure: Result) -> Iterator[str]:
    """The text of the files that a failure's command names, other than programs."""
    with suppress(ValueError):  # it is no shell's text
        for path in map(Path, shlex.split(failure.command or "")):
            with suppress(OSError):  # a long word is no file's name
                if path.is_absolute() and path.is_file() and not path.stat().st_mode & 0o111:
                    with path.open(errors="replace") as file:
                        yield file.read(_MOST_INPUT_BYTES)


def _words(texts: Iterable[str], weight: float) -> Words:
    """Each identifier, whole and in its parts, in lower case and without an ending."""
    names = {name for text in texts for name in _IDENTIFIER.findall(text)}
    return dict.fromkeys((word for name in names for word in _forms(name)), weight)


@cache
def _forms(name: str) -> frozenset[str]:
    words = (word.lower() for word in (name, *_PART.findall(name)) if len(word) > 2)
    return frozenset(_ENDING.sub("", word) for word in words)


def _nearness_to_amdgpu(path: str) -> float:
    """How likely a file is to have a part in compiling a kernel."""
    if re.search("amdgpu|rocdl", path, re.IGNORECASE):
        return 1
    if re.search(r"/Target/\w+/", path):
        return 0.02
    return 0.5 if "/CodeGen/" in path else 0.25 if path.startswith(("llvm/", "mlir/")) else 0.05
