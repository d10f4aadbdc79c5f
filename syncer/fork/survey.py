"""One commit of the fork, set against upstream: what plans, `status` and `scan` all start from."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

from syncer.fork.base import find_base
from syncer.fork.presence import Presence, Wanted
from syncer.fork.workspace import Workspace, cache_directory
from syncer.git.objects import ObjectId, Patch, blobs_of
from syncer.git.trials import Effect, Trials
from syncer.github.client import GitHub
from syncer.upstream.chains import Chains
from syncer.upstream.citations import Citations
from syncer.upstream.resolve import Resolver


class Survey:
    def __init__(self, space: Workspace, tip: ObjectId) -> None:
        self.space = space
        self.tip = tip
        self.base = find_base(space, tip)
        self.merger = space.merger(tip)
        self.trials = Trials(space.store, self.merger)
        self.presence = Presence(space, self.base, tip, self.trials)
        self.copy = space.copy_in(tip)
        """The fork's copy of upstream, to read or to copy."""
        self.base_copy = self.base.draft(space.store)
        fork = space.fork
        self.github = (
            None if fork.repo.offline else GitHub(fork.config.upstream.repo, cache_directory())
        )
        self._chains: Chains | None = None

    @cached_property
    def resolver(self) -> Resolver:
        space = self.space
        branch = space.fork.config.upstream.branch
        return Resolver(space.upstream, branch, space.store, self.github, self.base.time)

    @property
    def chains(self) -> Chains:
        """As `follow` last found them."""
        return self._chains or self.follow((), "nothing")

    def follow(self, commits: Collection[ObjectId], purpose: str) -> Chains:
        """Get ready to ask about these commits' chains, which may begin before the base."""
        space = self.space
        while True:
            repo = space.fork.config.upstream.repo
            citations = Citations(space.upstream, repo, self.resolver.asked)
            lost = any(map(citations.is_adrift, commits))
            if not (lost and space.upstream.look_before(self.base.time)):
                break
        self._chains = Chains(space.upstream, citations, space.patches)
        self._chains.prepare(commits, purpose)
        return self._chains

    def wanted(self, commit: ObjectId) -> Wanted:
        patches = self.space.patches
        return Wanted(
            patches.commit(commit), patches.patch(commit), self.chains.citations.pr(commit)
        )

    def prefetch(self, patches: Sequence[Patch]) -> None:
        """One request to each side, instead of one for each merge."""
        space = self.space
        space.store.need({blob for patch in patches for blob in patch.blobs}, space.upstream.mirror)
        if space.fork.repo.partial_filter or space.fork.is_pinned:
            tree, paths = self.copy, {p for patch in patches for p in patch.paths}
            space.store.need(blobs_of([tree.file(path) for path in paths]), tree.source)

    @contextmanager
    def trying(self, commits: Iterable[ObjectId], purpose: str) -> Iterator[None]:
        """Get ready to try each of these commits alone on the fork, and cache the verdicts."""
        ids, memo = sorted(set(commits)), self.space.upstream.mirror.path / f"trials-{purpose}"
        self.space.patches.load(ids, f"{purpose}-trials")
        patches = [self.space.patches.patch(commit) for commit in ids]
        self.prefetch(patches)
        self.trials.prepare(patches, self.copy, memo)
        yield
        self.trials.save(memo)

    def applies(self, commits: Collection[ObjectId]) -> bool:
        """Whether these upstream commits pick cleanly, as far as git is concerned."""
        patches = [self.space.patches.patch(c) for c in self.space.upstream.graph.ordered(commits)]
        if len(patches) == 1:
            return self.trials.effect(patches[0], self.copy) is not Effect.CONFLICT
        return self.net_effect(patches) is not None

    def net_effect(self, patches: Iterable[Patch]) -> bool | None:
        """Whether these patches, one after another, change the fork. None if they conflict."""
        before, tree = self.copy, self.copy.copy()
        edited: set[str] = set()
        for patch in patches:
            merge = self.merger.merge(patch, tree)
            if merge.conflicts:
                return None
            tree.apply(merge.edits)
            edited.update(merge.edits)
        return any(tree.file(path) != before.file(path) for path in edited)
