"""`check`: the rules that keep a fork's history easy to sync."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from syncer.bump.crossing import Crossing
from syncer.fork import trailers
from syncer.fork.standing import standing
from syncer.fork.survey import Survey
from syncer.fork.workspace import Workspace
from syncer.git.lines import has_own_edits
from syncer.git.mirror import FetchError
from syncer.git.objects import EMPTY_TREE, Commit, ObjectId, Patch, short
from syncer.globs import Globs
from syncer.phrases import count, listing
from syncer.review.leftovers import left_markers
from syncer.review.span import Member, Span
from syncer.review.syncs import (
    Objection,
    check_copy,
    check_pin,
    check_plain_merge,
    check_subtree_merge,
)
from syncer.upstream.patches import Patches

Rule = Literal[
    "mixed",
    "prefix",
    "differs",
    "reverted",
    "sync",
    "markers",
    "own-fixes",
    "unmerged",
    "merge",
    "lost",
]

_WARNINGS = ("own-fixes", "unmerged", "merge", "lost")
_MORE = re.compile(r"\d+ more files")


@dataclass(frozen=True)
class Finding:
    rule: Rule
    commit: ObjectId
    subject: str
    message: str

    @property
    def is_warning(self) -> bool:
        return self.rule in _WARNINGS


def check(space: Workspace, span: Span) -> list[Finding]:
    syncs = {member.commit.id: member.commit for member in span.members if member.sync}
    findings = [finding for member in span.members for finding in _shape(space, member, syncs)]
    # What a false sync did to the patches cannot be told.
    crossing = None if any(finding.rule == "sync" for finding in findings) else span.crossing
    findings += _crossed(crossing, span) if crossing else []
    if span.picks:
        findings += _Picks(Survey(space, span.tip), span, crossing).findings()
    for member, path in left_markers(space, span):
        findings.append(_finding("markers", member.commit, f"it leaves conflict markers in {path}"))
    own = [member for member in span.members if member.own and not member.vendored]
    if own and any(member.vendored for member in span.members) and not span.has_sync:
        message = (
            f"the branch holds upstream's changes and {count(len(own), 'commit')} of the fork's "
            "own. They are easier to review and to sync apart: `syncer split` does that"
        )
        findings.append(_finding("own-fixes", own[0].commit, message))
    return findings


def _finding(rule: Rule, commit: Commit, message: str) -> Finding:
    return Finding(rule, commit.id, commit.subject, message)


def _crossed(crossing: Crossing, span: Span) -> Iterator[Finding]:
    picks = {member.commit.id for member in span.picks}
    if crossing.leaves_the_branch:
        message = f"the new base {short(crossing.new)} is not on the base's branch"
        yield _finding("unmerged", crossing.commit, message)
    for passage in crossing.passages:
        fate, now = passage.fate, passage.now
        name = (
            "the unexplained differences" if fate.kind == "unexplained" else short(fate.commit.id)
        )
        if passage.result == "left out":
            message = f"it leaves out {name}, which the new base lacks"
            yield _finding("lost", crossing.commit, message)
        elif passage.result == "kept" and fate.cause == "reverted" and now and now.id not in picks:
            yield _finding("reverted", crossing.commit, f"it keeps {name}, but {fate.reason}")


def _shape(space: Workspace, member: Member, syncs: Mapping[ObjectId, Commit]) -> Iterator[Finding]:
    commit, fork = member.commit, space.fork
    squash = syncs.get(commit.parents[-1]) if fork.prefix and commit.parents[1:] else None
    # A merge of a branch that ends in a single-parent sync is a merge like any other.
    if squash and space.store.tree_of(squash.id, fork.prefix) != EMPTY_TREE:
        squash = None
    if member.sync or squash or (fork.is_pinned and member.patch.changes and commit.parents):
        if objection := _sync_objection(space, member, squash):
            yield _finding(
                "merge" if objection.is_resolution else "sync", commit, objection.message
            )
    elif len(commit.parents) > 1:
        if has_own_edits(space.store, commit.id, fork.repo):
            yield _finding("merge", commit, "this merge has edits of its own, which no rule sees")
    elif member.vendored and fork.prefix:
        if member.own:
            paths = listing((change.path for change in member.own), 3)
            message = f"it edits {fork.prefix} and also {paths}. `syncer split` divides it"
            yield _finding("mixed", commit, message)
        if not member.is_tagged(tag := fork.config.fork.subject_prefix):
            yield _finding("prefix", commit, f"it edits {fork.prefix}, so its subject needs {tag}")


def _sync_objection(space: Workspace, member: Member, squash: Commit | None) -> Objection | None:
    commit, base = member.commit, member.sync
    if space.fork.is_pinned:
        return check_pin(space, commit, base)
    if base is None:
        return check_subtree_merge(space, commit, squash) if squash else None
    return (check_copy if space.fork.prefix else check_plain_merge)(space, commit, base)


class _Picks:
    def __init__(self, survey: Survey, span: Span, crossing: Crossing | None) -> None:
        self._survey, self._space, self._span = survey, survey.space, span
        self._crossing = crossing
        self._patches = {source: self._origin(source) for source in dict.fromkeys(span.sources)}
        upstream = [s for s, origin in self._patches.items() if origin is self._space.patches]
        self._space.patches.load(upstream)
        survey.prefetch([self._space.patches.patch(source) for source in upstream])
        self._chains = survey.follow(upstream, "check")

    def findings(self) -> Iterator[Finding]:
        for member in self._span.picks:
            commit = member.commit
            # What the fork carried before a bump is not on trial again.
            carried = self._crossing and self._crossing.original_of(commit)
            if carried and not self._undeclared(member, [carried.rest.patch]):
                for source in filter(self._patches.get, member.sources):
                    yield from self._fate(commit, source)
                continue
            if lost := [source for source in member.sources if self._patches[source] is None]:
                yield _finding("differs", commit, f"upstream has no commit {short(lost[0])}")
                continue
            if paths := self._undeclared(member, self._patches_of(member)):
                message = (
                    f"it differs from upstream's {listing(map(short, member.sources), 2)} in "
                    f"{listing(paths, 3)}. Pick it again, or say so with the trailer "
                    f"`{trailers.DIFFERS}: edited PATH`"
                )
                yield _finding("differs", commit, message)
            for source in member.sources:
                yield from self._fate(commit, source)

    def _origin(self, source: ObjectId) -> Patches | None:
        """A fix may also be picked from the repository that the base comes from."""
        space = self._space
        if source in space.upstream.graph:
            return space.patches
        for mirror in dict.fromkeys((space.upstream.mirror, space.base_mirror)):
            try:
                mirror.fetch_commits([source])
            except FetchError:
                if not mirror.can_fetch:
                    raise
            else:
                is_upstream = mirror is space.upstream.mirror
                if is_upstream:
                    space.upstream.reach(space.store.commit(source).committed - 1)
                return space.patches if is_upstream else Patches(space.store, mirror)
        return None

    def _undeclared(self, member: Member, patches: Sequence[Patch]) -> list[str]:
        """Where picking it again gives something else, and its trailers do not say so."""
        space, commit = self._space, member.commit
        if len(commit.parents) != 1:
            return []
        declared = [text.partition(" ") for text in trailers.differences(commit.message)]
        excluded = Globs((rest for verb, _, rest in declared if verb == "excluded"), member.prefix)
        named = {rest.strip().removeprefix(f"{member.prefix}/") for _, _, rest in declared}
        replay, merger = space.copy_in(commit.parents[0]), self._survey.merger
        differing = set()
        paths = {change.path.removeprefix(f"{member.prefix}/") for change in member.vendored}
        for patch in patches:
            merge = merger.merge(patch, replay)
            differing |= {conflict.path for conflict in merge.conflicts}
            paths |= merge.edits.keys()
            replay.apply(merge.edits)
        actual = space.copy_in(commit.id)
        differing |= {path for path in paths if replay.file(path) != actual.file(path)}
        # A long list in the trailers ends in a count.
        unlisted = sum(int(text.split()[0]) for text in named if _MORE.fullmatch(text))
        left = sorted(p for p in differing if not ({p, ascii(p)} & named or p in excluded))
        return left if len(left) > unlisted else []

    def _patches_of(self, member: Member) -> list[Patch]:
        return [origin.patch(s) for s in member.sources if (origin := self._patches[s])]

    def _fate(self, commit: Commit, source: ObjectId) -> Iterator[Finding]:
        if (
            self._patches[source] is self._space.patches
            and source not in self._space.upstream.graph
        ):
            yield _finding("unmerged", commit, f"{short(source)} is not on upstream's branch")
            return
        for chain in self._chains.holding(source):
            is_old = source in chain.versions and source != chain.live
            if is_old and standing(self._survey, chain).held == source:
                revert, last = short(chain.after(source)[0]), short(chain.commits[-1])
                mend = "brings the reland" if chain.live else "undoes it"
                message = f"upstream reverted it in {revert}. `syncer pick {last}` {mend}"
                yield _finding("reverted", commit, message)
