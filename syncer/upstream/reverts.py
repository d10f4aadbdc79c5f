"""Which upstream commit reverts a change, and which brings a reverted change back.

This module reads what a message claims, and `patches` says whether the content bears that out.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Literal

from syncer.git.objects import ObjectId
from syncer.git.tree_builder import TreeBuilder
from syncer.globs import Globs
from syncer.patches.commits import Patches
from syncer.patches.compare import Claim, Overlap, source_paths
from syncer.patches.lines import A_FIFTH, HALF, NEARLY_ALL, SOME, lines_left, load_lines, size_of
from syncer.patches.survival import survival
from syncer.upstream.citations import Citation, Citations
from syncer.upstream.history import DAY
from syncer.upstream.wording import Verb, says_revert

ESTABLISHED_AGE = 90 * DAY
"""The age of a change past which only plain words make a commit its revert or its fix."""


# Most reverts come so soon, and so few commits are then worth reading.
_AT_ONCE = 2 * DAY
# A reland that says nothing is sought in so many edits, within so many commits of the revert.
_NEXT_EDITS, _SOON = 20, 5000
# For so long after a revert, the change's author is taken to be working on it.
_STILL_AT_WORK = 30 * DAY
# Later than that, an unrelated commit may well change so few lines in the same way.
_FEW_LINES = 10
# So much of a change may outlive its revert, in lines that are common or were edited since.
_LITTLE = 0.25


class Judge:
    """Decides what one commit of a history is to an earlier change."""

    def __init__(self, citations: Citations, patches: Patches, tests: Globs) -> None:
        self._citations, self._graph = citations, citations.graph
        self._patches, self._scratch, self._tests = patches, patches.scratch, tests
        self.compare = lru_cache(1024)(self._compare)
        self._taker_question = cache(self._make_taker_question)
        # Every recent change is looked for at the tip.
        self._tree_at = lru_cache(8)(self._read_tree)

    def extent(
        self, commit: ObjectId, cited: Sequence[Citation], live: ObjectId
    ) -> Literal["revert", "partial"] | None:
        """How much of `live` a commit reverts. `cited` is what it says of the change's versions."""
        kind, overlap = self._citations.subject_kind(commit), self.compare(live, commit)
        verbs = {citation.verb for citation in cited}
        if "relands" in verbs and "reverts" not in verbs:
            return None  # it replaces a version that was never reverted
        if "partly reverts" in verbs or (kind == "partial" and verbs - {"mentions", None}):
            return "revert" if overlap.in_source.undone == 1 else "partial"
        if "reverts" in verbs and kind == "revert":
            if any(citation.of_several for citation in cited) or overlap.undoes(Claim.DECLARES):
                return "revert"
            if overlap.shared_paths:
                return "partial"
            return None if self._names_another_by_content(commit) else "revert"
        if not (verbs - {"mentions"} or (cited and kind) or overlap.covers):
            return None
        if not (claim := self._claim(commit, verbs, live)):
            return None
        if kind != "partial" and overlap.undoes(claim):
            return "revert"
        is_said = bool(verbs & {"reverts", "may revert"})
        says_so = (
            is_said
            or (None in verbs and kind != "reland")
            or (kind in ("revert", "partial") and "mentions" in verbs)
            or (kind == "revert" and self._citations.is_unresolved(commit))
        )
        is_much = says_so and (
            (is_said and max(overlap.undone, overlap.in_source.undone) >= SOME)
            or overlap.inverse.undone > HALF
        )
        return "partial" if is_much else None

    def taker(self, change: ObjectId) -> ObjectId | None:
        """The commit that took most of a change away, if little of it was left within 90 days.

        One look at the tip, or for an older change at its 90th day, shows that most changes are
        still there. Only for the others are the commits in between read.
        """
        found = self._scratch.cache.recall(
            self._taker_question(change), lambda: self._find_taker(change).encode()
        )
        return ObjectId(found.decode()) or None

    def load_takers(self, changes: Collection[ObjectId]) -> None:
        """Read the cached `taker` of each of these changes, in one batch."""
        self._scratch.cache.load(map(self._taker_question, changes))

    def _checkpoints(self, change: ObjectId) -> list[ObjectId]:
        """The commits at which to look for what is left of a change, the latest first."""
        return [self._graph.last_within(change, age) for age in (ESTABLISHED_AGE, _AT_ONCE)]

    def _make_taker_question(self, change: ObjectId) -> str:
        paths = source_paths(self._patches.patch(change), self._tests)
        return f"taker {change} {self._checkpoints(change)} {sorted(paths)!a}"

    def _read_tree(self, commit: ObjectId) -> TreeBuilder:
        return TreeBuilder(self._scratch, self._scratch.tree_of(commit), self._patches.mirror)

    def _find_taker(self, change: ObjectId) -> str:
        patch, position, ends = self._patches.patch(change), self._graph.position, []
        paths = source_paths(patch, self._tests)
        for end in self._checkpoints(change):
            left = lines_left(self._scratch, patch, self._tree_at(end), paths)
            if not left.size or left.share > _LITTLE:
                break
            ends.append(end)
        for end in dict.fromkeys(reversed(ends)):
            edits = partial(self._patches.editing, change, end)
            gone, taken_by = survival(self._scratch, patch, paths, edits, says_revert)
            if taken_by and gone > HALF and position[taken_by] > position[change]:
                return taken_by
        return ""

    def is_silent_revert(self, change: ObjectId, commit: ObjectId) -> bool:
        """Whether a commit takes back nearly all of a change, and does little else."""
        return replace(self.compare(change, commit), across_files=True).undoes(Claim.NONE)

    def _claim(self, commit: ObjectId, verbs: set[Verb | None], live: ObjectId) -> Claim:
        """How plainly a commit that is no declared revert says that it reverts a change."""
        kind = self._citations.subject_kind(commit)
        if "reverts" in verbs:
            return Claim.NAMES_IT
        if kind == "revert" and verbs - {"may revert"}:
            return Claim.QUOTES_TITLE
        is_recent = self._graph.seconds_between(live, commit) < ESTABLISHED_AGE
        is_said_in_passing = is_recent and says_revert(self._patches.commit(commit).message)
        if not (kind or "may revert" in verbs or is_said_in_passing):
            return Claim.NONE
        names_no_other = kind == "revert" and not self._citations.made_by(commit)
        return Claim.AIMS if verbs or names_no_other else Claim.HINTS

    def _names_another_by_content(self, commit: ObjectId) -> bool:
        """Whether a revert's title fits its content, so that the SHA beside it is a slip."""
        titles = (c.target for c in self._citations.made_by(commit) if c.verb is None)
        return any(self.compare(other, commit).shared_paths for other in titles)

    def _compare(self, earlier: ObjectId, later: ObjectId) -> Overlap:
        patch = self._patches.patch
        return Overlap(self._scratch, patch(earlier), patch(later), self._tests)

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
        if not self.compare(version, commit).shared_paths:
            is_alike = is_authors and self._citations.share_of_title(version, commit) >= HALF
            is_named = said_of_version or verbs >= {None, "mentions"}
            return subject_kind == "reland" and bool(is_named or is_alike)
        sources = self._tests.others(self._patches.patch(version).paths)
        if sources and not self._tests.others(self._patches.patch(commit).paths):
            return False  # only its tests have come back
        same_title = commit in self._citations.with_same_title(chain[0])
        if not (cited or same_title or self.compare(version, commit).covers):
            return False
        if subject_kind in ("revert", "partial") and not said_of_revert:
            return self.compare(version, commit).repeated >= NEARLY_ALL
        if said_of_version or (subject_kind == "reland" and (is_authors or None in verbs)):
            return True
        says_again = subject_kind == "reland" and not self._citations.made_by(commit)
        if (same_title or says_again) and self._goes_on_with(version, revert, commit):
            return True
        return self.compare(version, commit).repeated >= (SOME if same_title else HALF)

    def unannounced(self, version: ObjectId, revert: ObjectId) -> ObjectId | None:
        """One of the next edits to a reverted change's files, if it does nearly all of it again."""
        later, patch = self._edits_after(version, revert), self._patches.patch
        self._patches.load(later[:_NEXT_EDITS])
        covering = (c for c in later[:_NEXT_EDITS] if self.compare(version, c).covers)
        naming = {c.source for c in self._citations.naming(version)}.intersection(later)
        alike = self._alike(version, later)
        rivals = self._graph.ordered({*covering, *naming, *alike})
        paths = patch(version).paths
        changes = (change for c in rivals for change in patch(c).changes if change.path in paths)
        load_lines(self._scratch, changes, self._patches.mirror)
        for commit in rivals:
            again = self.compare(version, commit)
            is_soon = self._is_soon(revert, commit)
            is_telling = is_soon or size_of(self._scratch, again.earlier) > _FEW_LINES
            # A large commit may happen to hold a small one. A squash may undo a revert of several.
            is_repeat = again.repeated >= NEARLY_ALL and again.inverse.repeated >= A_FIFTH
            back = self.compare(revert, commit)
            is_squash = paths <= back.earlier.paths and back.undoes(Claim.HINTS)
            if is_telling and (is_repeat or is_squash):
                return commit
            if commit in alike and self._citations.subject_kind(commit) == "reland":
                return commit
            # Any other new value for the same lines repeats half of a change: their removal.
            is_related = commit in (*alike, *naming) or self._goes_on_with(version, revert, commit)
            if is_related and again.repeated > HALF:
                return commit
        return None

    def reworked(self, version: ObjectId, revert: ObjectId) -> list[ObjectId]:
        """The later commits that look like a reverted change done again, whatever their lines."""
        return self._alike(version, self._edits_after(version, revert))

    def _goes_on_with(self, version: ObjectId, revert: ObjectId, commit: ObjectId) -> bool:
        """Whether a commit is by a change's author, soon after its revert."""
        return self._is_soon(revert, commit) and self._same_author(version, commit)

    def _is_soon(self, revert: ObjectId, commit: ObjectId) -> bool:
        return self._graph.seconds_between(revert, commit) < _STILL_AT_WORK

    def _same_author(self, one: ObjectId, other: ObjectId) -> bool:
        ours, theirs = (self._patches.commit(commit).author for commit in (one, other))
        # GitHub's squash may give an author another address than their own push does.
        return ours.name == theirs.name or ours.email == theirs.email

    def _edits_after(self, version: ObjectId, revert: ObjectId) -> list[ObjectId]:
        """The commits that edit a change's source files soon after its revert."""
        graph = self._graph
        soon = graph.commits[min(graph.position[revert] + _SOON, len(graph.commits) - 1)]
        paths = source_paths(self._patches.patch(version), self._tests)
        end, position = graph.landing_of(soon.id).id, graph.position
        edits = self._patches.mirror.edits_since(end, revert, sorted(paths)) if paths else []
        return graph.ordered(commit for commit in edits if position[commit] > position[revert])

    def _alike(self, version: ObjectId, commits: Sequence[ObjectId]) -> list[ObjectId]:
        """The given commits that have a change's author, half its title and half its files."""
        citations, patches = self._citations, self._patches
        titled = [
            commit
            for commit in commits
            if citations.subject_kind(commit) not in ("revert", "partial")
            and citations.share_of_title(version, commit) >= HALF
            and not self._relands_another(version, commit)
        ][:_NEXT_EDITS]
        patches.load(titled)
        files = source_paths(patches.patch(version), self._tests)
        return [
            commit
            for commit in titled
            if self._same_author(version, commit)
            and len(files & patches.patch(commit).paths) >= HALF * len(files)
        ]

    def _relands_another(self, version: ObjectId, commit: ObjectId) -> bool:
        """Whether a commit says that it relands some change, and not this one."""
        named = {c.target for c in self._citations.made_by(commit) if c.verb in (None, "relands")}
        return bool(named) and named.isdisjoint(self._citations.with_same_title(version))
