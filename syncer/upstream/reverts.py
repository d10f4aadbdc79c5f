"""Whether one upstream commit reverts another, by its words and its content."""

from collections.abc import Sequence
from typing import Literal

from syncer.git.lines import A_FIFTH, HALF, NEARLY_ALL, SOME
from syncer.git.objects import ObjectId
from syncer.globs import Globs
from syncer.upstream.citations import Citation, Citations
from syncer.upstream.history import DAY
from syncer.upstream.patches import Patches
from syncer.upstream.wording import Verb, says_revert

ESTABLISHED_AGE = 90 * DAY
"""The age of a change past which only plain words make a commit its revert or its fix."""


class UpstreamReverts:
    """The less plainly a commit says that it reverts a change, the more of it it must undo."""

    def __init__(self, citations: Citations, patches: Patches, tests: Globs) -> None:
        self._citations = citations
        self._patches = patches
        self._tests = tests

    def extent(
        self, commit: ObjectId, cited: Sequence[Citation], live: ObjectId
    ) -> Literal["revert", "partial"] | None:
        """How much of `live` a commit reverts. `cited` is what it says of the change's versions."""
        subject_kind = self._citations.subject_kind(commit)
        verbs = {citation.verb for citation in cited}
        if "relands" in verbs and "reverts" not in verbs:
            return None  # it replaces a version that was never reverted
        if "partly reverts" in verbs or (subject_kind == "partial" and verbs - {"mentions", None}):
            return "revert" if self._takes_back_all_source(live, commit) else "partial"
        if "reverts" in verbs and subject_kind == "revert":
            if any(citation.of_several for citation in cited):
                return "revert"
            if self._patches.overlap(live, commit):
                return "partial" if self._leaves_source_in_place(live, commit) else "revert"
            return None if self._names_another_by_content(commit) else "revert"
        if "reverts" in verbs and self._deletes_its_sources(live, commit):
            return "revert"
        worth_a_look = (
            verbs - {"mentions"} or (cited and subject_kind) or self._patches.covers(live, commit)
        )
        if not (self._patches.overlap(live, commit) and worth_a_look):
            return None
        is_said = bool(verbs & {"reverts", "may revert"})
        if not (subject_kind or is_said or self._only_undoes(live, commit)):
            return None
        share = self._patches.share_undone(live, commit)
        if is_said:
            # That a change's tests stay is usual.
            sources = self._tests.others(self._patches.patch(live).paths)
            share = max(share, self._patches.share_undone(live, commit, sources))
        if subject_kind != "partial" and self._is_whole(commit, verbs, live, share):
            return "revert"
        says_so = (
            is_said
            or (None in verbs and subject_kind != "reland")
            or (subject_kind in ("revert", "partial") and "mentions" in verbs)
            or (subject_kind == "revert" and self._citations.is_unresolved(commit))
        )
        is_much = (is_said and share >= SOME) or self._patches.share_undone(commit, live) > HALF
        return "partial" if share and says_so and is_much else None

    def _is_whole(
        self, commit: ObjectId, verbs: set[Verb | None], live: ObjectId, share: float
    ) -> bool:
        """Whether a commit that takes back this share of a change, in these words, ends it."""
        is_called_one = self._citations.subject_kind(commit) == "revert"
        if is_called_one and None in verbs:
            return share >= HALF
        touches_all = not self._tests.others(self._patches.left_intact(live, commit))
        if verbs == {"may revert"}:
            # "Revert the parser's changes from #1" means no more than that.
            return touches_all and share >= NEARLY_ALL
        if touches_all and ("reverts" in verbs or (is_called_one and verbs)):
            # Any other new value for the same lines takes back half of a change.
            return share > HALF
        # A large commit may rewrite a small one in passing, while it reverts something else.
        is_aimed = verbs or (is_called_one and not self._citations.made_by(commit))
        return share >= NEARLY_ALL and bool(
            is_aimed or self._patches.share_undone(commit, live) >= A_FIFTH
        )

    def _only_undoes(self, live: ObjectId, commit: ObjectId) -> bool:
        """Whether a commit takes a change back and does not replace it."""
        return self._citations.graph.seconds_between(live, commit) < ESTABLISHED_AGE and (
            says_revert(self._patches.commit(commit).message)
            or self._patches.share_undone(commit, live) >= NEARLY_ALL
        )

    def _leaves_source_in_place(self, live: ObjectId, revert: ObjectId) -> bool:
        """Whether much of a change outlives its revert. That its tests stay is usual."""
        intact = self._patches.left_intact(live, revert)
        return (
            bool(self._tests.others(intact))
            and self._patches.share_undone(live, revert) < NEARLY_ALL
        )

    def _takes_back_all_source(self, live: ObjectId, commit: ObjectId) -> bool:
        """Whether only a change's tests outlive a commit."""
        sources = self._tests.others(self._patches.patch(live).paths)
        return bool(sources) and self._patches.share_undone(live, commit, sources) == 1

    def _deletes_its_sources(self, live: ObjectId, commit: ObjectId) -> bool:
        """Whether a commit deletes a change's source files, whatever became of its lines."""
        deleted = {change.path for change in self._patches.patch(commit).changes if not change.new}
        sources = self._tests.others(self._patches.patch(live).paths)
        return bool(sources) and deleted.issuperset(sources)

    def _names_another_by_content(self, commit: ObjectId) -> bool:
        """Whether a revert's title fits its content, so that the SHA beside it is a slip."""
        titles = (c.target for c in self._citations.made_by(commit) if c.verb is None)
        return any(self._patches.overlap(other, commit) for other in titles)
