"""One commit of the fork, set against upstream: what plans, `status` and `scan` all start from."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

from syncer.fork.base import find_base
from syncer.fork.presence import Presence, Wanted
from syncer.fork.session import Session, cache_directory
from syncer.git.objects import ObjectId, Patch, blobs_of
from syncer.git.trials import Effect, Trials
from syncer.github.client import GitHub
from syncer.upstream.chains import Chains
from syncer.upstream.citations import Citations
from syncer.upstream.resolve import Resolver


class ForkState:
    def __init__(self, session: Session, tip: ObjectId) -> None:
        self.session = session
        self.tip = tip
        self.base = find_base(session, tip)
        self.merger = session.merger(tip)
        self.trials = Trials(session.scratch, self.merger)
        self.presence = Presence(session, self.base, tip, self.trials)
        self.vendored_tree = session.vendored_tree(tip)
        """The fork's copy of upstream, to read or to copy."""
        self.base_tree = self.base.tree_builder(session.scratch)
        fork = session.fork
        self.github = (
            None if fork.repo.offline else GitHub(fork.config.upstream.repo, cache_directory())
        )
        self._chains: Chains | None = None

    @cached_property
    def resolver(self) -> Resolver:
        session = self.session
        branch = session.fork.config.upstream.branch
        return Resolver(session.upstream, branch, session.scratch, self.github, self.base.time)

    @property
    def chains(self) -> Chains:
        """As `follow` last found them."""
        return self._chains or self.follow((), "nothing")

    def follow(self, commits: Collection[ObjectId], purpose: str) -> Chains:
        """Get ready to ask about these commits' chains, which may begin before the base."""
        session = self.session
        while True:
            repo = session.fork.config.upstream.repo
            citations = Citations(session.upstream, repo, self.resolver.asked)
            lost = any(map(citations.is_unresolved, commits))
            if not (lost and session.upstream.look_before(self.base.time)):
                break
        self._chains = Chains(session.upstream, citations, session.patches)
        self._chains.prepare(commits, purpose)
        return self._chains

    def wanted(self, commit: ObjectId) -> Wanted:
        patches = self.session.patches
        return Wanted(
            patches.commit(commit), patches.patch(commit), self.chains.citations.pr(commit)
        )

    def prefetch(self, patches: Sequence[Patch]) -> None:
        """One request to each side, instead of one for each merge."""
        session = self.session
        session.scratch.need(
            {blob for patch in patches for blob in patch.blobs}, session.upstream.mirror
        )
        if session.fork.repo.partial_filter or not session.fork.layout.is_vendored:
            tree, paths = self.vendored_tree, {p for patch in patches for p in patch.paths}
            session.scratch.need(blobs_of([tree.file(path) for path in paths]), tree.source)

    @contextmanager
    def trying(self, commits: Iterable[ObjectId], purpose: str) -> Iterator[None]:
        """Get ready to try each of these commits alone on the fork, and cache the verdicts."""
        ids, memo = sorted(set(commits)), self.session.upstream.mirror.path / f"trials-{purpose}"
        self.session.patches.load(ids, f"{purpose}-trials")
        patches = [self.session.patches.patch(commit) for commit in ids]
        self.prefetch(patches)
        self.trials.prepare(patches, self.vendored_tree, memo)
        yield
        self.trials.save(memo)

    def applies(self, commits: Collection[ObjectId]) -> bool:
        """Whether these upstream commits pick cleanly, as far as git is concerned."""
        patches = [
            self.session.patches.patch(c) for c in self.session.upstream.graph.ordered(commits)
        ]
        if len(patches) == 1:
            return self.trials.effect(patches[0], self.vendored_tree) is not Effect.CONFLICT
        return self.net_effect(patches) is not None

    def net_effect(self, patches: Iterable[Patch]) -> bool | None:
        """Whether these patches, one after another, change the fork. None if they conflict."""
        before, tree = self.vendored_tree, self.vendored_tree.copy()
        edited: set[str] = set()
        for patch in patches:
            merge = self.merger.merge(patch, tree)
            if merge.conflicts:
                return None
            tree.apply(merge.edits)
            edited.update(merge.edits)
        return any(tree.file(path) != before.file(path) for path in edited)
