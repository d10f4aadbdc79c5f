"""One commit of the fork, set against upstream: what every command that judges it starts from."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

from syncer.fork.ancestry import BaseAncestry
from syncer.fork.base import find_base
from syncer.fork.base_branch import BaseBranch
from syncer.fork.contains import Contains
from syncer.fork.local_reverts import LocalReverts
from syncer.fork.patch_stack import ForkPatch, OwnHistory, PatchStack
from syncer.fork.provenance import Provenance
from syncer.fork.reverts import Reverts
from syncer.fork.session import Session
from syncer.git.mirror import FetchError
from syncer.git.objects import ObjectId, Patch, blobs_of
from syncer.git.trials import Effect, Trials
from syncer.progress import stage
from syncer.upstream.chains import Chains
from syncer.upstream.resolve import Resolver


class ForkState:
    """Holds the owner of each question. Each does its work when it is first asked."""

    def __init__(self, session: Session, tip: ObjectId) -> None:
        self.session, self.tip = session, tip
        self.base = find_base(session, tip)
        self.history = OwnHistory(session, self.base, tip)
        self.merger = session.merger(tip)
        self.trials = Trials(session.scratch, self.merger)
        self.vendored_tree = session.vendored_tree(tip)
        """Like `base_tree`, it is shared: copy it before an edit."""
        self.base_tree = self.base.tree_builder(session.scratch)
        self.ancestry = BaseAncestry(session, self.base, self.trials)
        self.provenance = Provenance(self)
        self.local_reverts = LocalReverts(self)
        self.contains = Contains(self)
        self.github = session.github
        self.resolver = Resolver(
            session.upstream,
            session.fork.config.upstream.branch,
            session.scratch,
            self.github,
            self.base.time,
            session.asked_pulls,
        )

    @cached_property
    def stack(self) -> PatchStack:
        return PatchStack(
            self.session.scratch, self.trials, self.base, self.history, self.vendored_tree
        )

    @cached_property
    def patches_in_play(self) -> list[ForkPatch]:
        """The carried patches, and those since the base that left no trace. Oldest first."""
        found = {one.commit.id: one for one in (*self.history.since_base, *self.stack.patches)}
        return [
            found[c] for c in sorted(found, key=self.history.position.__getitem__, reverse=True)
        ]

    @cached_property
    def reverts(self) -> Reverts:
        return Reverts(self.session.scratch, self.patches_in_play)

    @cached_property
    def base_branch(self) -> BaseBranch:
        return BaseBranch(self)

    def can_bump_to(self, commits: Iterable[ObjectId]) -> bool:
        """Whether the base's branch has these upstream commits. True if it cannot be reached."""
        try:
            return all(map(self.base_branch.arrival, commits))
        except FetchError:
            return True

    @property
    def chains(self) -> Chains:
        return self.session.chains

    def follow(self, commits: Collection[ObjectId], purpose: str) -> Chains:
        """Find these commits' chains in one batch, with older history for any that begins there."""
        upstream = self.session.upstream
        while any(map(self.chains.citations.is_unresolved, commits)):
            if not upstream.look_before(self.base.time):
                break
        self.chains.prepare(commits, purpose)
        return self.chains

    def prefetch(self, patches: Sequence[Patch]) -> None:
        """Fetch what merging these upstream patches needs, with one request to each side."""
        scratch, tree = self.session.scratch, self.vendored_tree
        scratch.need({b for patch in patches for b in patch.blobs}, self.session.upstream.mirror)
        if self.session.fork.repo.partial_filter or tree.source is not self.session.fork.repo:
            paths = {path for patch in patches for path in patch.paths}
            scratch.need(blobs_of([tree.file(path) for path in paths]), tree.source)

    @stage("Trying upstream's commits on the fork")
    def prepare_trials(self, commits: Iterable[ObjectId], purpose: str) -> None:
        """Get ready to try each of these commits alone on the fork, unless the base has it."""
        graph, patches = self.session.upstream.graph, self.session.patches
        ids = sorted(set(commits))
        patches.load(ids, f"{purpose}-trials")
        new = (c for c in ids if c not in graph or not self.ancestry.descends_from(graph[c]))
        self.trials.prepare(list(map(patches.patch, new)), self.vendored_tree)

    def has_removed(self, directory: str) -> bool:
        """Whether the base has a directory that the fork lacks."""
        is_gone = not self.vendored_tree.has_directory(directory)
        return is_gone and self.base_tree.has_directory(directory)

    def applies(self, commits: Collection[ObjectId]) -> bool:
        """Whether these upstream commits pick cleanly, as far as git is concerned."""
        ordered = self.session.upstream.graph.ordered(commits)
        return self.effect(map(self.session.patches.patch, ordered)) is not Effect.CONFLICT

    def effect(self, patches: Iterable[Patch]) -> Effect:
        """What these patches, one after another, would do to the fork."""
        return self.trials.effect_of_series(list(patches), self.vendored_tree)
