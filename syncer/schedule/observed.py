"""What earlier runs and people have left on GitHub: branches, and PRs open or closed."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from syncer.fork.targets import is_configured, namespace, recorded_target
from syncer.git.branches import Remote, branch_tips
from syncer.git.objects import ObjectId
from syncer.git.repository import Repository
from syncer.github.pulls import EndedPull, Issue, Pull
from syncer.review.commit_range import CommitRange, range_between
from syncer.review.evidence import ValidationEvidence
from syncer.review.fork_on_github import ForkOnGitHub
from syncer.review.marker import marker_in
from syncer.schedule.desired import DesiredBranch, scheduled_prefix
from syncer.schedule.kinds import kind_of
from syncer.schedule.kinds.protocol import RemoteTarget, superseded_by
from syncer.schedule.notices import LABEL
from syncer.validate.branch import changes_of_patch


class Listing:
    """The branches, PRs and notices of every target, each asked for once.

    Without GitHub there are no PRs or notices, and the branches are as they were last fetched.
    """

    def __init__(
        self, repo: Repository, github: ForkOnGitHub | None, prefixes: Sequence[str]
    ) -> None:
        self.github = github
        self.pulls: list[Pull] = []
        self.ended: dict[str, list[EndedPull]] = {}
        if not github:
            remote = repo.home_remote
            known = branch_tips(repo, f"refs/remotes/{remote}/") if remote else {}
            self.tips = {name: known[name] for name in known if name.startswith(tuple(prefixes))}
            self.fetched = list(self.tips.values())
            """The tips of the scheduled branches that are still on their way."""
            return
        self.tips = Remote(repo).tips(*(f"{prefix}*" for prefix in prefixes))
        self.pulls = github.pulls.all_open()
        proposed = set(map(self.branch_of, self.pulls))
        self.look_up(name for name in self.tips if name not in proposed)
        self.fetched = [tip for name, tip in self.tips.items() if not self.ended_at_tip(name)]
        Remote(repo).fetch_commits(self.fetched)
        heads = (pull.head for pull in self.pulls if marker_in(pull.body))
        github.expect(list(dict.fromkeys([*self.fetched, *heads])))

    def branch_of(self, pull: Pull) -> str:
        """Return a PR's branch: its name in the fork, or `owner:name` in another repository."""
        assert self.github, "only GitHub has PRs"
        return pull.source.removeprefix(self.github.pulls.source(""))

    def look_up(self, branches: Iterable[str]) -> None:
        """Ask for these branches' closed PRs, in one request."""
        if self.github:
            self.ended |= self.github.pulls.ended([b for b in branches if b not in self.ended])

    def ended_at_tip(self, branch: str) -> EndedPull | None:
        """Return the PR that was closed or merged with the branch where it is now."""
        pulls = reversed(self.ended.get(branch, ()))
        return next((pull for pull in pulls if pull.head == self.tips.get(branch)), None)

    @cached_property
    def notices(self) -> list[Issue]:
        return self.github.issues.labelled(LABEL) if self.github else []


class ObservedState:
    """The branches that are on their way to one target, and their PRs."""

    def __init__(self, target: RemoteTarget, listing: Listing) -> None:
        self.target, self.listing = target, listing
        self._fork = fork = target.state.session.fork
        self.github = listing.github and listing.github.for_target(fork)
        self._prefix = prefix = scheduled_prefix(fork)
        named = ((listing.branch_of(pull), pull) for pull in listing.pulls)
        ours = {name: pull for name, pull in named if name.startswith(prefix)}
        self.open = {name: pull for name, pull in ours.items() if pull.target == fork.target}
        self.for_others = {name: pull for name, pull in ours.items() if name not in self.open}
        """The PRs that have the target's names for their branches, but go somewhere else."""
        self.tips = {
            name: tip
            for name, tip in listing.tips.items()
            if name.startswith(prefix) and name not in self.for_others
        }
        self._ranges: dict[ObjectId, CommitRange] = {}
        self.live = [name for name in self.tips if not self._ended_at_tip(name)]
        """The scheduled branches that are still on their way, those with a PR first."""
        self.live.sort(key=lambda name: name not in self.open)

    @cached_property
    def proposals(self) -> dict[str, Pull]:
        """The maintainers' open PRs into the target that syncer has described, by branch."""
        github, listing = self.github, self.listing
        marked = (p for p in listing.pulls if p.target == self._fork.target and marker_in(p.body))
        return {
            listing.branch_of(p): p for p in marked if github and github.pulls.is_by_maintainer(p)
        }

    def local_tips(self) -> dict[str, ObjectId]:
        """Return the branches that syncer made for the target in this clone, if not merged."""
        fork = self._fork
        unmerged = branch_tips(fork.repo, "refs/heads/", f"--no-merged={self.target.state.tip}")

        def is_for_target(name: str) -> bool:
            recorded = recorded_target(fork, name)
            return recorded == fork.target if recorded else name.startswith(namespace(fork))

        return {
            name: tip
            for name, tip in unmerged.items()
            if is_for_target(name) and not is_configured(fork, name)
        }

    def is_newer(self, local: ObjectId, pushed: ObjectId) -> bool:
        """Whether a local tip is a person's later work on a branch, and not a stale copy of it."""
        if local == pushed:
            return False
        repo = self._fork.repo
        self.commit_range(pushed)
        times = {commit.id: commit.committed for commit in repo.commits("--no-walk", local, pushed)}
        return times[local] >= times[pushed] and not repo.is_ancestor(local, pushed)

    def commit_range(self, tip: ObjectId) -> CommitRange:
        """Return the commits that a tip adds to the target, after fetching it if need be."""
        if tip not in self._ranges:
            state = self.target.state
            if self.github and tip not in self.listing.fetched:
                Remote(self._fork.repo).fetch_commits([tip])
            self._ranges[tip] = range_between(state.session, state.tip, tip)
        return self._ranges[tip]

    def evidence(self, commit_range: CommitRange, is_pushed: bool) -> ValidationEvidence:
        """Return a branch's validation, from this machine's results and, if pushed, GitHub's."""
        # This loads every validator, which a `status` with no branch should not wait for.
        from syncer.validate.recall import Recall

        fork, commit = self._fork, commit_range.commits[-1].commit
        session = commit_range.session
        start = session.scratch.commit(commit_range.start)
        changes = changes_of_patch(session, start, commit_range.tip, commit_range.whole_patch)
        if self.github and is_pushed:
            return self.github.evidence(commit, changes)
        return ValidationEvidence(fork, Recall(fork, commit, changes), commit, ())

    def note(self, branch: str, commit_range: CommitRange) -> None:
        """Record what a branch holds after this run has written it."""
        self._holders[branch] = (branch, tuple(commit_range.sources))

    def holder(self, branch: str, commits: Sequence[ObjectId]) -> str | None:
        """Name another branch, or a maintainer's PR, that picks these commits."""
        others = (found for name, found in self._holders.items() if name != branch)
        return next((place for place, picks in others if _holds(picks, commits)), None)

    def closed_for(self, desired: DesiredBranch) -> EndedPull | None:
        """Return the PR in which a person turned down the content of a wanted branch."""
        ended = ((name, pulls) for name, pulls in self.listing.ended.items() if pulls)
        for name, pulls in (item for item in ended if item[0].startswith(self._prefix)):
            for pull in (pull for pull in pulls if not pull.is_merged):
                marker = marker_in(pull.body)
                if marker and desired.commits:
                    # If it was closed over a pick that upstream reverted, the rest may go on.
                    picks = marker.picks
                    if _holds(picks, desired.commits) and not self._is_outdated(picks):
                        return pull
                elif name == desired.branch:
                    closed = self.commit_range(ObjectId(pull.head))
                    if kind_of(self.target, name).repeats(desired, closed):
                        return pull
        return None

    def holds_a_persons_work(self, branch: str) -> bool:
        """Whether replacing the branch of a closed PR would take away what was never merged."""
        pull = self._ended_at_tip(branch)
        if not pull or pull.is_merged:
            return False
        commit_range = self.commit_range(self.tips[branch])
        return not kind_of(self.target, branch).is_bot_authored(commit_range)

    @cached_property
    def _holders(self) -> dict[str, tuple[str, tuple[str, ...]]]:
        """For each branch, what to call it and the starts of the upstream commits that it picks."""
        markers = ((name, pull, marker_in(pull.body)) for name, pull in self.proposals.items())
        found = {name: (f"PR {pull.number}", mark.picks) for name, pull, mark in markers if mark}
        for name in (name for name in self.live if name not in found):
            found[name] = (name, tuple(self.commit_range(self.tips[name]).sources))
        return found

    def _ended_at_tip(self, branch: str) -> EndedPull | None:
        return None if branch in self.open else self.listing.ended_at_tip(branch)

    def _is_outdated(self, picks: Sequence[str]) -> bool:
        graph = self.target.state.session.upstream.graph
        sources = [commit for pick in picks for commit in graph.starting_with(pick)]
        return bool(superseded_by(self.target.state, sources))


def _holds(picks: tuple[str, ...], commits: Sequence[ObjectId]) -> bool:
    return bool(commits) and all(commit.startswith(picks) for commit in commits)
