"""`check`: the rules that keep a fork's history easy to sync."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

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
from syncer.upstream.patches import Patches

Rule = Literal[
    "mixed", "prefix", "differs", "reverted", "sync", "markers", "own-fixes", "unmerged", "merge"
]

_WARNINGS = ("own-fixes", "unmerged", "merge")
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
    syncs = {member.commit.id for member in span.members if member.sync}
    # git subtree's merge moves upstream's tree under the prefix, which is no edit of its own.
    judged = (member for member in span.members if syncs.isdisjoint(member.commit.parents[1:]))
    findings = [finding for member in judged for finding in _shape(space, member)]
    if span.picks:
        findings += _Picks(Survey(space, span.tip), span).findings()
    for member, path in left_markers(space, span):
        findings.append(_finding("markers", member.commit, f"it leaves conflict markers in {path}"))
    own = [member for member in span.members if member.own and not member.vendored]
    if own and any(member.vendored for member in span.members):
        message = (
            f"the branch holds upstream's changes and {count(len(own), 'commit')} of the fork's "
            "own. They are easier to review and to sync apart: `syncer split` does that"
        )
        findings.append(_finding("own-fixes", own[0].commit, message))
    return findings


def _finding(rule: Rule, commit: Commit, message: str) -> Finding:
    return Finding(rule, commit.id, commit.subject, message)


def _shape(space: Workspace, member: Member) -> Iterator[Finding]:
    commit, fork = member.commit, space.fork
    if member.sync:
        if problem := _sync_problem(space, commit, member.sync):
            yield _finding("sync", commit, problem)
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


def _sync_problem(space: Workspace, commit: Commit, base: ObjectId) -> str | None:
    store, prefix = space.store, space.fork.prefix
    try:
        space.base_mirror.fetch_commits([base])
    except FetchError:
        if not space.base_mirror.can_fetch:
            raise
        return f"it says that it syncs to {short(base)}, which cannot be fetched"
    # A squash commit's tree is upstream's own. The other shape has it under the prefix.
    copy = store.tree_of(commit.id, prefix)
    if (commit.tree if copy == EMPTY_TREE else copy) != store.tree_of(base):
        return f"it says that it syncs to {short(base)}, but holds other content"
    if copy != EMPTY_TREE and commit.parents:
        changed = store.diff(store.tree_of(commit.parents[0]), commit.tree, space.fork.repo).paths
        if outside := sorted(path for path in changed if not path.startswith(f"{prefix}/")):
            return f"it syncs {prefix}, and also edits {listing(outside, 3)}"
    return None


class _Picks:
    def __init__(self, survey: Survey, span: Span) -> None:
        self._survey, self._space, self._span = survey, survey.space, span
        self._patches = {source: self._origin(source) for source in dict.fromkeys(span.sources)}
        upstream = [s for s, origin in self._patches.items() if origin is self._space.patches]
        self._space.patches.load(upstream)
        survey.prefetch([self._space.patches.patch(source) for source in upstream])
        self._chains = survey.follow(upstream, "check")

    def findings(self) -> Iterator[Finding]:
        for member in self._span.picks:
            commit = member.commit
            if lost := [source for source in member.sources if self._patches[source] is None]:
                yield _finding("differs", commit, f"upstream has no commit {short(lost[0])}")
                continue
            if paths := self._undeclared(member):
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

    def _undeclared(self, member: Member) -> list[str]:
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
        for patch in self._patches_of(member):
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
