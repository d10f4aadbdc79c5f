"""From REFs to upstream commits: by git where history can tell, and by GitHub where it cannot."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from syncer.errors import RefusedError, UsageError
from syncer.git.command import FetchError
from syncer.git.mirror import is_local
from syncer.git.objects import ObjectId, Summary, short
from syncer.git.scratch import ScratchRepository
from syncer.github.client import LISTED_COMMITS, GitHub, PullRequest
from syncer.github.connection import GitHubError
from syncer.patches.survival import merge_has_edits
from syncer.phrases import listing
from syncer.upstream.history import History, PullIndex, pull_index
from syncer.upstream.refs import CommitRef, NamedRef, PullRef, RangeRef, Ref
from syncer.upstream.releases import Names

log = logging.getLogger(__name__)

MAX_COMMITS = 10_000
_RANGE_END = re.compile(r"(?P<name>.+?)(?P<steps>(?:\^|~\d{0,6})*)")


@dataclass(frozen=True)
class ResolvedCommit:
    """One upstream commit that a REF names."""

    commit: ObjectId
    pr: int | None = None
    unmerged: str | None = None
    """Why it is not on the tracked branch, if it is not."""
    head: ObjectId | None = None
    """The head of its PR, while that is not on the tracked branch."""


class Unmerged(NamedTuple):
    """A PR that has not landed on upstream's branch, and why."""

    pull: PullRequest
    why: str


class UnresolvedError(UsageError):
    """History cannot tell, and GitHub may not be asked."""


def edits_in_merges(merges: Sequence[ObjectId], commits: Sequence[ObjectId]) -> str:
    """Why commits are not copied without the merges among them, and how to go on."""
    return (
        f"The merge {listing(map(short, merges))} holds edits of its own, which copies of the "
        f"other commits would lack. `git show --remerge-diff {short(merges[0])}` shows them. "
        f"Name the other commits, and then make those edits by hand: "
        f"{listing(map(short, commits), 50)}"
    )


def split_steps(text: str) -> tuple[str, int]:
    """A revision's name, and how many first parents its `^` and `~N` go back."""
    parts = _RANGE_END.fullmatch(text)
    name, steps = (parts["name"], parts["steps"]) if parts else (text, "")
    return name, sum(int(count or 1) for count in re.findall(r"[\^~](\d*)", steps))


class Resolver:
    """Turns REFs into commits of one branch."""

    def __init__(
        self,
        history: History,
        branch: str,
        scratch: ScratchRepository,
        github: GitHub | None,
        base_time: int,
        asked: dict[int, list[ObjectId]],
    ) -> None:
        self._history = history
        self._branch = branch
        self._scratch = scratch
        self._github = github
        self._base_time = base_time
        self._asked = asked
        """Gains the commits of the landed PRs that only GitHub could find."""
        self._names = Names(history.mirror)
        self._merges: list[ObjectId] = []
        """The merge commits that lookups have met, and left out of their answers."""

    def resolve(self, refs: Sequence[Ref]) -> list[ResolvedCommit]:
        """Each commit once, in upstream order. Unmerged ones come last."""
        self._merges.clear()
        found: dict[ObjectId, ResolvedCommit] = {}
        self.expect(refs, ration=False)
        for ref in refs:
            answer = self.lookup(ref)
            for target in self._unmerged(*answer) if isinstance(answer, Unmerged) else answer:
                if target.pr or target.commit not in found:
                    found[target.commit] = target
            if len(found) > MAX_COMMITS:
                raise UsageError(
                    f"The REFs name more than the limit of {MAX_COMMITS} commits. "
                    "Pick a smaller range, or merge upstream instead."
                )
        commits, mirror = sorted(found, key=self._history.graph.rank), self._history.mirror
        mirror.fetch_commits(p for m in self._merges for p in self._scratch.commit(m).parents)
        if edited := list(filter(self._has_edits, self._merges)):
            raise RefusedError(edits_in_merges(edited, commits))
        return [found[commit] for commit in commits]

    def _has_edits(self, commit: ObjectId) -> bool:
        """Whether a merge does more than join its parents. It fetches back to where they parted."""
        mirror, merge = self._history.mirror, self._scratch.commit(commit)
        if not (base := mirror.merge_base(*merge.parents)):
            history = self._history_of(commit)
            while not (base := mirror.merge_base(*merge.parents)) and history.deepen():
                pass
        return merge_has_edits(self._scratch, merge, base, mirror)

    def expect(self, refs: Sequence[Ref], ration: bool) -> None:
        """Ask GitHub in a batch about the PRs that history does not show."""
        if self._github:
            numbers = [ref.number for ref in refs if isinstance(ref, PullRef)]
            unclear = [n for n in numbers if len(self._find_landings(n, thorough=False)) != 1]
            self._github.expect(unclear, ration)

    @property
    def _pulls(self) -> PullIndex:
        return pull_index(self._history.graph)

    def lookup(self, ref: Ref) -> list[ResolvedCommit] | Unmerged:
        match ref:
            case PullRef(number):
                return self._pull(number)
            case RangeRef(start, end):
                return self._any_range(self.revision(start), self.revision(end), ref)
            case NamedRef(name):
                return self._single(self.revision(name))
            case CommitRef(sha):
                if sha.isdigit() and sha[0] != "0" and len(sha) < 10 and not self._search(sha):
                    return self._pull(int(sha))
                return self._single(self._commit(sha))

    def _single(self, commit: ObjectId) -> list[ResolvedCommit]:
        return self._landed(commit) if commit in self._history.graph else [self._resolved(commit)]

    def _resolved(self, commit: ObjectId) -> ResolvedCommit:
        if commit in self._history.graph:
            return ResolvedCommit(commit, self._pulls.number_of(commit))
        return ResolvedCommit(commit, unmerged=f"it is not on upstream's {self._branch}")

    def _any_range(self, start: ObjectId, end: ObjectId, ref: RangeRef) -> list[ResolvedCommit]:
        """A range whose ends may lie on other branches, as two releases do."""
        history = self._history
        if start in history.graph and end in history.graph:
            return self._range(start, end, ref)
        newer = history if end in history.graph else self._history_of(end)
        if not newer.holds(self._scratch.commit(start)):
            start = newer.last_shared(self._history_of(start)) or start
        if start not in newer.graph or not (commits := newer.between(start, end)):
            raise UsageError(f"{ref} holds no commits. A range is written OLDER..NEWER.")
        history.reach(min(commit.committed for commit in commits) - 1)
        return self._without_merges(commits)

    def _without_merges(self, commits: Sequence[Summary]) -> list[ResolvedCommit]:
        """Resolve the commits of a range, and note its merges for `resolve` to check."""
        self._merges += (commit.id for commit in commits if len(commit.parents) > 1)
        return [self._resolved(commit.id) for commit in commits if len(commit.parents) < 2]

    def _history_of(self, commit: ObjectId) -> History:
        history = History(self._history.mirror, commit)
        history.update()
        return history

    def _pull(self, number: int) -> list[ResolvedCommit] | Unmerged:
        landings = self._find_landings(number, thorough=self._github is None)
        if len(landings) != 1 and self._github is not None:
            try:
                answer = self._ask_about(number, self._github)
                if not isinstance(answer, Unmerged):
                    self._asked[number] = [target.commit for target in answer]
                return answer
            except GitHubError as error:
                if len(landings := self._find_landings(number, thorough=True)) != 1:
                    raise GitHubError(
                        f"Upstream's history does not show PR {number}, so only GitHub can tell. "
                        f"{error} You can also name its commits by SHA."
                    ) from None
        if len(landings) > 1:
            rivals = " and ".join(short(commit.id) for commit in landings)
            raise UnresolvedError(
                f"{rivals} each claim to be PR {number}. Name the right one by its SHA, "
                "or drop --offline so that GitHub can tell."
            )
        if not landings:
            raise UnresolvedError(
                f"No commit on upstream's {self._branch} says that it is PR {number}. It may be "
                "open, rebase-merged or retitled. Drop --offline so that GitHub can tell, or name "
                "its commits by SHA."
            )
        return self._landed(landings[0].id, number)

    def _find_landings(self, number: int, thorough: bool) -> list[Summary]:
        while True:
            landings = self._pulls.landings(number)
            if landings and not self._pulls.may_be_copied(landings[0]):
                return landings
            if not self._pulls.may_predate_cache(number):
                return landings
            if not self._history.look_before(self._base_time, thorough):
                unsure = self._history.cut and self._github and not thorough
                return [] if unsure else landings

    def _ask_about(self, number: int, github: GitHub) -> list[ResolvedCommit] | Unmerged:
        pull = github.pull_request(number)
        if pull is None:
            raise UsageError(f"{github.repo} has no PR {number}. Check the number.")
        if pull.merge_commit is None:
            state = "still open" if pull.state == "open" else "closed, and was not merged"
            return Unmerged(pull, f"PR {number} is {state}")
        landing = ObjectId(pull.merge_commit)
        if not self.is_on_branch(landing):
            if pull.target == self._branch:
                raise FetchError(
                    f"PR {number} was merged as {short(landing)}, which is not on {self._branch} "
                    f"of {self._history.mirror.name}. Bring that repository up to date."
                )
            why = f"PR {number} was merged into {pull.target}, not {self._branch}"
            return Unmerged(pull, why)
        if pull.commit_count > 1 and len(self._scratch.commit(landing).parents) == 1:
            return [ResolvedCommit(one, number) for one in self._rebased(pull, landing, github)]
        return self._landed(landing, number)

    def _rebased(self, pull: PullRequest, last: ObjectId, github: GitHub) -> list[ObjectId]:
        """The commits that a squash or a rebase made. GitHub does not say which it was.

        A rebase keeps each commit's author, date and message, and drops merges and empty commits.
        """
        graph, chain = self._history.graph, [last]
        while len(chain) < pull.commit_count:
            if graph[chain[-1]].parents:
                chain.append(graph[chain[-1]].parents[0])
            elif self._history.deepen(pull.commit_count):
                graph = self._history.graph
            else:
                break
        originals = github.commits_of(pull)
        listed = {(c.author_email, c.authored, c.message.strip()) for c in originals}
        commits = self._scratch.commits(chain)
        matches = [
            (c.author.email, c.author.time, c.message.strip()) in listed
            for c in map(commits.__getitem__, chain)
        ]
        unlisted = pull.commit_count - len(originals)
        if True not in matches[: unlisted + 1]:
            return [last]
        return chain[: [*matches, False].index(False, matches.index(True))][::-1]

    def _unmerged(self, pull: PullRequest, why: str) -> list[ResolvedCommit]:
        assert self._github, "only GitHub can have said that a PR is unmerged"
        if pull.commit_count > LISTED_COMMITS:
            raise RefusedError(
                f"{why}, and GitHub lists only {LISTED_COMMITS} of its {pull.commit_count} "
                "commits. Pick it once it has landed."
            )
        ids = [ObjectId(commit.id) for commit in self._github.commits_of(pull)]
        try:
            self._history.mirror.fetch_commits(ids)
        except FetchError as error:
            raise RefusedError(f"{why}, and its commits cannot be fetched. {error}") from None
        commits = self._scratch.commits(ids)
        singles = [commit for commit in ids if len(commits[commit].parents) < 2]
        self._merges += (commit for commit in ids if commit not in singles)
        if not singles:
            raise RefusedError(f"{why}, and has no commits to pick.")
        return [ResolvedCommit(commit, pull.number, why, ObjectId(pull.head)) for commit in singles]

    def _landed(self, commit: ObjectId, number: int | None = None) -> list[ResolvedCommit]:
        """The commit itself, or for a merge the commits that it brought."""
        parents = self._scratch.commit(commit).parents if self._is_cut(commit) else None
        if len(parents or self._history.graph[commit].parents) < 2:
            return [ResolvedCommit(commit, number or self._pulls.number_of(commit))]
        while self._is_cut(commit) and self._history.deepen():
            pass
        merged = self._range(self._history.graph[commit].parents[0], commit, short(commit))
        return [ResolvedCommit(target.commit, number or target.pr) for target in merged]

    def _range(self, start: ObjectId, end: ObjectId, name: object) -> list[ResolvedCommit]:
        commits = self._history.between(start, end)
        if not commits:
            raise UsageError(f"{name} holds no commits. A range is written OLDER..NEWER.")
        return self._without_merges(commits)

    def revision(self, text: str) -> ObjectId:
        """The commit of a SHA, a tag or a branch, perhaps with `^` or `~N`."""
        name, steps = split_steps(text)
        if name == self._branch:
            commit = self._history.tip
        elif re.fullmatch(r"[0-9a-fA-F]{4,40}", name):
            commit = self._commit(name.lower())
        else:
            commit = self._commit(self._names.require(name).commit)
        if not steps:
            return commit
        history = self._history if commit in self._history.graph else self._history_of(commit)
        for _ in range(steps):
            if not history.graph[commit].parents and not history.deepen():
                raise UsageError(f"{text} lies before upstream's first commit.")
            commit = next(iter(history.graph[commit].parents), commit)
        return self._commit(commit)

    def _commit(self, sha: str) -> ObjectId:
        """A commit of upstream's, which is in the graph if it is on the tracked branch."""
        found = self._history.graph.starting_with(sha) if len(sha) == 40 else self._search(sha)
        if len(found) > 1:
            raise UsageError(
                f"{sha} is the start of {len(found)} upstream commits. Type more of it."
            )
        if found:
            return found[0]
        whole = sha if len(sha) == 40 else self._whole_sha(sha)
        if not whole:
            raise UsageError(f"Found no upstream commit {sha}. Check it, or give the whole SHA.")
        commit = ObjectId(whole)
        if not self.is_on_branch(commit) and self._history.mirror.missing([commit]):
            raise UsageError(f"{self._history.mirror.name} has no commit {sha}. Check the SHA.")
        return commit if commit in self._history.graph else self._scratch.commit(commit).id

    def _whole_sha(self, abbreviation: str) -> str | None:
        """Complete the SHA of a commit on another branch, or the id of a tag."""
        if self._github and (whole := self._github.whole_sha(abbreviation)):
            return whole
        with suppress(FetchError):
            named = self._names.find(abbreviation)
            return named.commit if named else self._names.tagged(abbreviation)
        return None

    def _search(self, abbreviation: str) -> list[ObjectId]:
        while not (found := self._history.graph.starting_with(abbreviation)):
            if not self._history.look_before(self._base_time, is_local(self._history.mirror.name)):
                break
        return found

    def is_on_branch(self, commit: ObjectId) -> bool:
        if commit not in self._history.graph:
            try:
                self._history.mirror.fetch_commits([commit])
            except FetchError as error:
                if not self._history.mirror.can_fetch:
                    raise
                log.debug("%s", error)
                return False
            self._history.reach(self._scratch.commit(commit).committed - 1)
        return commit in self._history.graph

    def _is_cut(self, commit: ObjectId) -> bool:
        return not self._history.graph[commit].parents and commit in self._history.mirror.boundary()
