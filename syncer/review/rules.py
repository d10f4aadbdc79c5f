"""`check`: the rules that keep a fork's history easy to sync."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from syncer.bump.audit import BumpAudit
from syncer.errors import UsageError
from syncer.fork import trailers
from syncer.fork.advice import advised
from syncer.fork.fork import Fork
from syncer.fork.session import Session
from syncer.fork.state import ForkState
from syncer.git.command import FetchError
from syncer.git.diffs import has_own_edits
from syncer.git.objects import EMPTY_TREE, Commit, Entry, ObjectId, Patch, blobs_of, short
from syncer.globs import Globs
from syncer.patches.commits import Patches
from syncer.phrases import count, listing
from syncer.review.commit_range import BranchCommit, CommitRange

log = logging.getLogger(__name__)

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
    "patch-files",
]

_WARNINGS = ("own-fixes", "unmerged", "merge", "lost")
_MORE = re.compile(r"\d{1,9} more files")


@dataclass(frozen=True)
class Violation:
    """One commit's breach of one rule."""

    rule: Rule
    commit: ObjectId
    subject: str
    message: str

    @property
    def is_warning(self) -> bool:
        return self.rule in _WARNINGS


def check(session: Session, commit_range: CommitRange) -> list[Violation]:
    """Find every breach of the history rules in a branch's commits."""
    layout, start, tip = session.fork.layout, commit_range.start, commit_range.tip
    last = [one.commit for one in commit_range.commits[-1:]]
    if last and (problem := layout.source_problem(session, tip)):
        # The other rules have no source to look at.
        return [_violation("patch-files", last[0], problem.rstrip("."))]
    syncs = {one.commit.id: one.commit for one in commit_range.commits if one.sync}
    violations = [
        violation for one in commit_range.commits for violation in _of_commit(session, one, syncs)
    ]
    for commit in last:
        edits = layout.left_to_edit(session, start, tip)
        violations += (_violation("patch-files", commit, edit) for edit in edits)
    # What a false sync did to the patches cannot be told.
    audit = (
        None if any(violation.rule == "sync" for violation in violations) else commit_range.audit
    )
    violations += _of_bump(audit, commit_range) if audit else []
    if commit_range.picks:
        violations += _Picks(ForkState(session.for_bump, tip), commit_range, audit).violations()
    if not audit:
        violations += _of_hand_picks(session, commit_range)
    violations += _left_markers(session, commit_range)
    own = [one for one in commit_range.commits if one.own and not one.vendored]
    if own and any(one.vendored for one in commit_range.commits) and not commit_range.has_sync:
        message = (
            f"the branch holds upstream's changes and {count(len(own), 'commit')} of the fork's "
            f"own. They are easier to review and to sync apart: `{_split(session.fork)}` does that"
        )
        violations.append(_violation("own-fixes", own[0].commit, message))
    return violations


def _split(fork: Fork) -> str:
    return advised(fork, "split", fork.branch or "BRANCH")


def _violation(rule: Rule, commit: Commit, message: str) -> Violation:
    return Violation(rule, commit.id, commit.subject, message)


def _of_bump(audit: BumpAudit, commit_range: CommitRange) -> Iterator[Violation]:
    picks = {one.commit.id for one in commit_range.picks}
    if audit.leaves_the_branch:
        message = f"the new base {short(audit.new)} is not on the base's branch"
        yield _violation("unmerged", audit.commit, message)
    if audit.goes_back:
        message = f"it moves the base back, from {short(audit.old)} to {short(audit.new)}"
        yield _violation("lost", audit.commit, message)
    for outcome in audit.outcomes:
        action, now = outcome.action, outcome.now
        name = (
            "the unexplained differences"
            if action.kind == "unexplained"
            else short(action.commit.id)
        )
        if outcome.result == "left out":
            message = f"it leaves out {name}, which the new base lacks"
            yield _violation("lost", audit.commit, message)
        elif (
            outcome.result == "kept" and action.cause == "reverted" and now and now.id not in picks
        ):
            yield _violation("reverted", audit.commit, f"it keeps {name}, but {action.reason}")


def _of_commit(
    session: Session, one: BranchCommit, syncs: Mapping[ObjectId, Commit]
) -> Iterator[Violation]:
    commit, fork = one.commit, session.fork
    if sync := fork.layout.check_sync(session, commit, syncs):
        if sync.problem:
            yield _violation("sync", commit, sync.problem)
        elif sync.merged_tree:
            yield from _edits_in_merge(session, commit, sync.merged_tree)
    elif len(commit.parents) > 1:
        if has_own_edits(session.scratch, commit.id, fork.repo):
            yield _violation("merge", commit, "this merge has edits of its own, which no rule sees")
    elif one.vendored and fork.prefix:
        if one.own:
            paths = listing((change.path for change in one.own), 3)
            message = f"it edits {fork.prefix} and also {paths}. `{_split(fork)}` divides it"
            yield _violation("mixed", commit, message)
        if not trailers.has_tag(commit.subject, tag := fork.config.fork.subject_prefix):
            yield _violation(
                "prefix", commit, f"it edits {fork.prefix}, so its subject needs {tag}"
            )


class _Picks:
    """Holds a branch's picks to the upstream commits that their trailers name."""

    def __init__(
        self, state: ForkState, commit_range: CommitRange, audit: BumpAudit | None
    ) -> None:
        self._state, self._session, self._commit_range = state, state.session, commit_range
        self._audit = audit
        self._patches = {
            source: self._origin(source) for source in dict.fromkeys(commit_range.sources)
        }
        upstream = [s for s, origin in self._patches.items() if origin is self._session.patches]
        self._session.patches.load(upstream)
        state.prefetch([self._session.patches.patch(source) for source in upstream])
        state.follow(upstream)

    def violations(self) -> Iterator[Violation]:
        for one in self._commit_range.picks:
            commit = one.commit
            # What the fork carried before a bump is not on trial again.
            carried = self._audit and self._audit.original_of(commit)
            is_as_carried = carried and not self._undeclared(one, [carried.rest.patch])
            origins = {s: origin for s in one.sources if (origin := self._patches[s])}
            if not is_as_carried:
                if lost := [source for source in one.sources if source not in origins]:
                    yield _violation("differs", commit, f"upstream has no commit {short(lost[0])}")
                    continue
                if paths := self._undeclared(one, [origins[s].patch(s) for s in origins]):
                    message = (
                        f"it differs from upstream's {listing(map(short, one.sources), 2)} in "
                        f"{listing(paths, 3)}. Pick it again, or say so with the trailer "
                        f"`{trailers.DIFFERS}: edited PATH`"
                    )
                    yield _violation("differs", commit, message)
            for source, origin in origins.items():
                if origin is self._session.patches and source not in self._session.upstream.graph:
                    message = f"{short(source)} is not on upstream's branch"
                    yield _violation("unmerged", commit, message)
                else:
                    yield from _if_reverted(self._state, commit, source)

    def _origin(self, source: ObjectId) -> Patches | None:
        """The patches of the repository that has a commit: upstream, or else the base's."""
        session = self._session
        if source in session.upstream.graph:
            return session.patches
        for mirror in dict.fromkeys((session.upstream.mirror, session.base_mirror)):
            try:
                mirror.fetch_commits([source])
            except FetchError:
                if not mirror.can_fetch:
                    raise
            else:
                is_upstream = mirror is session.upstream.mirror
                if is_upstream:
                    session.upstream.reach(session.scratch.commit(source).committed - 1)
                return session.patches if is_upstream else Patches(session.scratch, mirror)
        return None

    def _undeclared(self, one: BranchCommit, patches: Sequence[Patch]) -> list[str]:
        """List the files in which a fresh pick differs from the commit, and no trailer says so."""
        commit = one.commit
        if len(commit.parents) != 1:
            return []
        declared = [text.partition(" ") for text in trailers.differences(commit.message)]
        excluded = Globs((rest for verb, _, rest in declared if verb == "excluded"), one.prefix)
        named = {rest.strip().removeprefix(f"{one.prefix}/") for _, _, rest in declared}
        (replay, actual), merger = one.source_trees, self._state.merger
        differing = set()
        paths = {change.path.removeprefix(f"{one.prefix}/") for change in one.vendored}
        for patch in patches:
            merge = merger.merge(patch, replay)
            differing |= {conflict.path for conflict in merge.conflicts}
            paths |= merge.edits.keys()
            replay.apply(merge.edits)
        differing |= {path for path in paths if replay.file(path) != actual.file(path)}
        # A long list in the trailers ends in a count.
        unlisted = sum(int(text.split()[0]) for text in named if _MORE.fullmatch(text))
        left = sorted(p for p in differing if not ({p, ascii(p)} & named or p in excluded))
        return left if len(left) > unlisted else []


def _of_hand_picks(session: Session, commit_range: CommitRange) -> Iterator[Violation]:
    """Find the picks without a trailer that upstream has reverted. They need not be exact."""
    edits = [
        one.commit
        for one in commit_range.commits
        if not one.sources and (one.vendored if one.prefix else one.patch.changes)
    ]
    if not (edits and session.fork.layout.commits_are_patches):
        return
    try:
        state = ForkState(session, commit_range.tip)
        edits = [commit for commit in edits if commit in state.history.commits]
        session.upstream.update(since=state.base.time)
        state.provenance.search(edits)
        for commit in edits:
            for source in state.provenance.sources(commit):
                yield from _if_reverted(state, commit, source)
    except (FetchError, UsageError) as error:
        # The other rules for such commits need neither upstream nor a base.
        log.warning("Commits without trailers were not compared with upstream's. %s", error)


def _if_reverted(state: ForkState, commit: Commit, source: ObjectId) -> Iterator[Violation]:
    for chain in state.chains.holding(source):
        is_old = source in chain.versions and source != chain.live
        if is_old and state.contains.chain(chain).outdated == source:
            revert, last = short(chain.after(source)[0]), short(chain.commits[-1])
            advice = "brings the reland" if chain.live else "undoes it"
            command = advised(state.session.fork, "pick", last)
            message = f"upstream reverted it in {revert}. `{command}` {advice}"
            yield _violation("reverted", commit, message)


_MARKER = re.compile(rb"^(?:<{7}|>{7}) ", re.MULTILINE)


def _left_markers(session: Session, commit_range: CommitRange) -> Iterator[Violation]:
    """Find the files that a commit adds conflict markers to, unless upstream's commit does too."""
    scratch = session.scratch
    blobs = {blob for one in commit_range.commits for blob in one.patch.blobs}
    scratch.need(blobs, session.fork.repo)

    def markers(entry: Entry | None) -> int:
        return (
            len(_MARKER.findall(scratch.read(entry.id))) if entry and entry.is_regular_file else 0
        )

    for one in commit_range.commits:
        for path, old, new in one.patch.changes:
            if (present := markers(new)) and present > markers(old):
                name = path.removeprefix(f"{one.prefix}/")
                sources = (source for source in one.sources if not scratch.missing([source]))
                theirs = [session.patches.patch(source).edits.get(name) for source in sources]
                scratch.need(blobs_of(theirs), session.upstream.mirror)
                if present > max(map(markers, theirs), default=0):
                    yield _violation("markers", one.commit, f"it leaves conflict markers in {path}")


def _edits_in_merge(session: Session, commit: Commit, base: ObjectId) -> Iterator[Violation]:
    """Find the edits that hide in the merge of a new base.

    A file is explained if it is the base's, or git's own merge, or that merge less some patches.
    """
    scratch, vendored = session.scratch, session.vendored_tree(commit.id)
    strange = set(scratch.diff(base, vendored.write(), vendored.source).paths)
    conflicted: set[str] = set()
    if strange and session.vendored_tree(commit.parents[0]).write() != EMPTY_TREE:
        before, after = (ForkState(session, side) for side in (commit.parents[0], commit.id))
        net = scratch.diff(before.base.tree, before.vendored_tree.write(), vendored.source)
        scratch.need(blobs_of([old for _, old, _ in net.changes]), before.base.source)
        merged = after.base_tree.copy()
        conflicted = before.merger.apply([net], merged)
        strange = {p for p in strange if p in conflicted or merged.file(p) != vendored.file(p)}
        strange = strange and strange & after.stack.unexplained.paths
    if own := sorted(strange - conflicted):
        message = f"it merges a new base, with edits of its own to {listing(own, 3)}"
        yield _violation("sync", commit, message)
    elif strange:
        message = f"its conflicts in {listing(sorted(strange), 3)} were resolved outside any patch"
        yield _violation("merge", commit, message)
