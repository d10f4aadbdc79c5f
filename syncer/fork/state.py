"""One commit of the fork, set against upstream: what every command that judges it starts from."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

from syncer.fork.ancestry import Backports
from syncer.fork.base import branch_holding
from syncer.fork.contains import Contains
from syncer.fork.patch_stack import Divergence
from syncer.fork.provenance import LocalReverts, Provenance
from syncer.fork.session import Session
from syncer.git.command import FetchError
from syncer.git.objects import ObjectId, Patch, blobs_of
from syncer.git.trials import Effect
from syncer.patches.commits import Patches
from syncer.patches.compare import Claim
from syncer.progress import stage
from syncer.upstream.chains import Chains
from syncer.upstream.resolve import Resolver

_SAMPLED_FILES = 100
# Fewer commits in a row may well have been picked.
_FEWEST_COMMITS = 10


class BaseBranch:
    """The branch that the base moves along: the configured one, or the release that it lies on."""

    def __init__(self, state: Divergence) -> None:
        self._state, session, base = state, state.session, state.base
        self.history = history = session.base_history
        history.update(since=base.time)
        history.try_to_reach(base.time)
        if base.is_fetched and base.commit not in history.graph:
            self.history = branch_holding(session, session.scratch.commit(base.commit)) or history

    def arrival(self, commit: ObjectId) -> ObjectId | None:
        """The first commit of the branch's mainline that holds a commit, or its backport."""
        history, session = self.history, self._state.session
        if commit not in history.graph and history.mirror.can_fetch:
            history.reach(session.scratch.commit(commit).committed - 1)
        if commit not in history.graph and history.branch in session.releases:
            commit = next(reversed(self._backports.of(commit)), commit)
        return history.graph.landing_of(commit).id if commit in history.graph else None

    @cached_property
    def _backports(self) -> Backports:
        return Backports(self._state.session, self._state.trials, self.history, self.history.tip)


class ForkState(Divergence):
    """One commit of the fork, with an object for each question about it. Each works lazily."""

    def __init__(self, session: Session, tip: ObjectId) -> None:
        super().__init__(session, tip)
        self.provenance = Provenance(self)
        self.local_reverts = LocalReverts(self, self.provenance)
        self.contains = Contains(self, self.provenance, self.local_reverts)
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
    def base_branch(self) -> BaseBranch:
        return BaseBranch(self)

    def can_bump_to(self, commits: Iterable[ObjectId]) -> bool:
        """Whether the base's branch has these upstream commits. True if it cannot be reached."""
        try:
            return all(map(self.base_branch.arrival, commits))
        except FetchError:
            return True

    def follow(self, commits: Collection[ObjectId]) -> Chains:
        """Find these commits' chains in one batch, with older history for any that begins there."""
        upstream = self.session.upstream
        while any(map(self.chains.citations.is_unresolved, commits)):
            if not upstream.look_before(self.base.time):
                break
        self.chains.prepare(commits)
        return self.chains

    def prefetch(self, patches: Sequence[Patch]) -> None:
        """Fetch what merging these upstream patches needs, with one request to each side."""
        scratch, tree = self.session.scratch, self.vendored_tree
        scratch.need({b for patch in patches for b in patch.blobs}, self.session.upstream.mirror)
        if self.session.fork.repo.partial_filter or tree.source is not self.session.fork.repo:
            paths = {path for patch in patches for path in patch.paths}
            scratch.need(blobs_of([tree.file(path) for path in paths]), tree.source)

    @stage("Trying upstream's commits on the fork")
    def prepare_trials(self, commits: Iterable[ObjectId]) -> None:
        """Get ready to try each of these commits alone on the fork, unless the base has it."""
        graph, patches = self.session.upstream.graph, self.session.patches
        ids = sorted(set(commits))
        patches.load(ids)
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


def likelier_base(state: ForkState) -> ObjectId | None:
    """A later commit than the base that the vendored tree is closer to, unless picks explain that.

    A sync without trailers leaves the recorded base behind the content.
    """
    session, history, base = state.session, state.session.base_history, state.base
    differing = _differing(state, base.tree)
    history.update(since=base.time)
    if not differing or base.commit not in history.graph:
        return None
    sample = sorted(differing)[:: max(1, len(differing) // _SAMPLED_FILES)]
    edits = history.graph.ordered(history.mirror.edits_since(history.tip, base.commit, sample))
    patches = Patches(session.scratch, history.mirror)
    patches.load(edits)
    # Each edit brings some of the sampled files to the fork's version, or takes them away from it.
    is_equal, equal_after = Counter[str](), {}
    for commit in edits:
        for path, _, new in patches.patch(commit).changes:
            if path in differing:
                is_equal[path] = new == state.vendored_tree.file(path)
        equal_after[history.graph.landing_of(commit).id] = is_equal.total()
    best = max(equal_after, key=equal_after.__getitem__, default=None)
    if not best or len(_differing(state, session.scratch.tree_of(best))) >= len(differing):
        return None
    crossed = [commit.id for commit in history.graph.between(base.commit, best)]
    if len(crossed) < _FEWEST_COMMITS:
        return None
    sampled = crossed[:: max(1, len(crossed) // _SAMPLED_FILES)]
    return best if 2 * sum(_is_picked(state, commit) for commit in sampled) < len(sampled) else None


def _differing(state: ForkState, tree: ObjectId) -> frozenset[str]:
    vendored = state.vendored_tree
    return state.session.scratch.diff(tree, vendored.write(), vendored.source).paths


def _is_picked(state: ForkState, commit: ObjectId) -> bool:
    return any(one.match.claim > Claim.NONE for one in state.provenance.picks_of(commit))
