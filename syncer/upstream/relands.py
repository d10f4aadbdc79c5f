"""Which upstream commit brings back a reverted change."""

from collections.abc import Sequence

from syncer.git.lines import A_FIFTH, HALF, NEARLY_ALL, SOME
from syncer.git.mirror import Mirror
from syncer.git.objects import ObjectId
from syncer.globs import Globs
from syncer.upstream.citations import Citation, Citations
from syncer.upstream.history import DAY
from syncer.upstream.patches import Patches

# A reland that says nothing is sought in so many edits, within so many commits of the revert.
_NEXT_EDITS, _SOON = 20, 5000
# For so long after a revert, the change's author is taken to be working on it.
_STILL_AT_WORK = 30 * DAY
# Later than that, an unrelated commit may well change so few lines in the same way.
_FEW_LINES = 10


class Relands:
    """Judges the commits that speak of a reverted change, and searches for one that does not."""

    def __init__(
        self, mirror: Mirror, citations: Citations, patches: Patches, tests: Globs
    ) -> None:
        self._mirror = mirror
        self._citations = citations
        self._patches = patches
        self._tests = tests

    def is_reland(
        self, commit: ObjectId, cited: Sequence[Citation], chain: Sequence[ObjectId]
    ) -> bool:
        """Whether a commit brings back the change whose chain so far ends in a revert."""
        *_, version, revert = chain
        subject_kind = self._citations.subject_kind(commit)
        verbs = {citation.verb for citation in cited}
        said_of_revert = any(c.verb == "reverts" and c.target == revert for c in cited)
        said_of_version = any(c.verb == "relands" and c.target != revert for c in cited)
        reverted = {c.target for c in self._citations.made_by(revert) if c.verb == "reverts"}
        if said_of_revert and subject_kind in ("revert", "reland") and len(reverted) < 2:
            return True
        is_authors = cited and len(reverted) < 2 and self._goes_on_with(version, revert, commit)
        if not self._patches.overlap(version, commit):
            is_alike = is_authors and self._citations.share_of_title(version, commit) >= HALF
            is_named = said_of_version or verbs >= {None, "mentions"}
            return subject_kind == "reland" and bool(is_named or is_alike)
        sources = self._tests.others(self._patches.patch(version).paths)
        if sources and not self._tests.others(self._patches.patch(commit).paths):
            return False  # only its tests have come back
        same_title = commit in self._citations.with_same_title(chain[0])
        if not (cited or same_title or self._patches.covers(version, commit)):
            return False
        if subject_kind in ("revert", "partial") and not said_of_revert:
            return self._patches.share_redone(version, commit) >= NEARLY_ALL
        if said_of_version or (subject_kind == "reland" and (is_authors or None in verbs)):
            return True
        says_again = subject_kind == "reland" and not self._citations.made_by(commit)
        if (same_title or says_again) and self._goes_on_with(version, revert, commit):
            return True
        return self._patches.share_redone(version, commit) >= (SOME if same_title else HALF)

    def unannounced(self, version: ObjectId, revert: ObjectId) -> ObjectId | None:
        """One of the next edits to a reverted change's files, if it does nearly all of it again."""
        later = self._edits_after(version, revert)
        self._patches.load(later[:_NEXT_EDITS])
        covering = [
            commit for commit in later[:_NEXT_EDITS] if self._patches.covers(version, commit)
        ]
        naming = {c.source for c in self._citations.naming(version)}.intersection(later)
        alike = self._alike(version, later)
        rivals = self._citations.graph.ordered({*covering, *naming, *alike})
        paths = self._patches.patch(version).paths
        self._patches.load_lines([version, *rivals] if rivals else [], paths)
        is_large = bool(rivals) and self._patches.size(version) > _FEW_LINES
        for commit in rivals:
            is_telling = is_large or self._is_soon(revert, commit)
            if is_telling and (
                self._does_it_again(version, commit) or self._undoes_revert(version, revert, commit)
            ):
                return commit
            says_so = self._citations.subject_kind(commit) == "reland"
            if commit in alike and says_so:
                return commit
            goes_on = self._goes_on_with(version, revert, commit)
            # Any other new value for the same lines repeats half of a change: their removal.
            is_related = commit in alike or commit in naming or goes_on
            if is_related and self._patches.share_redone(version, commit) > HALF:
                return commit
        return None

    def reworked(self, version: ObjectId, revert: ObjectId) -> list[ObjectId]:
        """The later commits that look like a reverted change done again, whatever their lines."""
        return self._alike(version, self._edits_after(version, revert))

    def _undoes_revert(self, version: ObjectId, revert: ObjectId, commit: ObjectId) -> bool:
        """Whether a commit brings back all that a revert of several changes took out."""
        return (
            self._patches.patch(version).paths <= self._patches.patch(revert).paths
            and self._patches.covers(revert, commit)
            and self._patches.share_undone(revert, commit) >= NEARLY_ALL
            and self._patches.share_undone(commit, revert) >= A_FIFTH
        )

    def _goes_on_with(self, version: ObjectId, revert: ObjectId, commit: ObjectId) -> bool:
        """Whether a commit is by a change's author, soon after its revert."""
        return self._is_soon(revert, commit) and self._same_author(version, commit)

    def _is_soon(self, revert: ObjectId, commit: ObjectId) -> bool:
        return self._citations.graph.seconds_between(revert, commit) < _STILL_AT_WORK

    def _same_author(self, one: ObjectId, other: ObjectId) -> bool:
        ours, theirs = (self._patches.commit(commit).author for commit in (one, other))
        # GitHub's squash may give an author another address than their own push does.
        return ours.name == theirs.name or ours.email == theirs.email

    def _edits_after(self, version: ObjectId, revert: ObjectId) -> list[ObjectId]:
        """The commits that edit a change's source files soon after its revert."""
        paths, graph = sorted(self._patches.patch(version).paths), self._citations.graph
        if not paths:
            return []
        soon = graph.commits[
            min(self._citations.graph.position[revert] + _SOON, len(graph.commits) - 1)
        ]
        end = graph.landing_of(soon.id)
        edits = self._mirror.edits_since(end.id, revert, self._tests.others(paths) or paths)
        return graph.ordered(
            c
            for c in edits
            if self._citations.graph.position[c] > self._citations.graph.position[revert]
        )

    def _alike(self, version: ObjectId, commits: Sequence[ObjectId]) -> list[ObjectId]:
        """Those with a change's author, much of its title and most of its files."""
        citations, patches = self._citations, self._patches
        titled = [
            commit
            for commit in commits
            if citations.subject_kind(commit) not in ("revert", "partial")
            and citations.share_of_title(version, commit) >= HALF
        ][:_NEXT_EDITS]
        patches.load(titled)
        paths = patches.patch(version).paths
        files = frozenset(self._tests.others(paths) or paths)
        return [
            commit
            for commit in titled
            if self._same_author(version, commit)
            and len(files & patches.patch(commit).paths) >= HALF * len(files)
        ]

    def _does_it_again(self, version: ObjectId, commit: ObjectId) -> bool:
        """Whether a commit repeats a change, and is not a large one that happens to hold it."""
        return (
            self._patches.share_redone(version, commit) >= NEARLY_ALL
            and self._patches.share_redone(commit, version) >= A_FIFTH
        )
