"""From the fork's own PR numbers, revisions and ranges to the commits that they stand for."""

import logging
import re
from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile

from syncer.errors import RefusedError, UsageError
from syncer.fork import targets, trailers
from syncer.fork.advice import advised
from syncer.fork.base import find_base
from syncer.fork.session import Session, cache_directory
from syncer.git.branches import Remote
from syncer.git.objects import Commit, ObjectId, short
from syncer.github.client import GitHub, PullRequest
from syncer.github.connection import GitHubError
from syncer.phrases import listing
from syncer.upstream.refs import MAX_REFS, PullRef, parse_refs
from syncer.upstream.resolve import MAX_COMMITS

log = logging.getLogger(__name__)


def words_of(arguments: Sequence[str]) -> list[str]:
    """Each REF once. Spaces or commas separate them."""
    words = list(dict.fromkeys(w for text in arguments for w in re.split(r"[\s,]+", text) if w))
    if not 0 < len(words) <= MAX_REFS:
        raise UsageError(f"Name 1 to {MAX_REFS:,} of the fork's PRs, commits or ranges.")
    return words


class ForkResolver:
    """Resolves REFs in the fork, as `upstream.resolve` does upstream."""

    def __init__(self, session: Session) -> None:
        self._session, self._fork, self._repo = session, session.fork, session.fork.repo

    def resolve(self, words: Sequence[str]) -> list[Commit]:
        """Each commit once, parents first. A merge stands for the commits that it brought."""
        found = {commit.id: commit for word in words for commit in self._commits(word)}
        if len(found) > MAX_COMMITS:
            raise UsageError(f"That is more than the limit of {MAX_COMMITS:,} commits.")
        first, *others = found
        shared = others and self._repo.git.optional("merge-base", "--octopus", first, *others)
        ends = [*found, *(["--not", f"{shared}^@"] if shared else [])]
        order = self._repo.commit_ids("--topo-order", "--reverse", *ends) if others else [first]
        return [found[commit] for commit in order if commit in found]

    def _commits(self, word: str) -> list[Commit]:
        start, dots, end = word.partition("..")
        if number := self._pull_number(word):
            commits = self._pull(number)
        elif dots and start and end:
            commits = self._range(self._revision(start), self._revision(end))
        else:
            commits = self._brought_by(self._revision(word))
        self._refuse_upstreams(word, commits)
        if singles := [commit for commit in commits if len(commit.parents) == 1]:
            return singles
        raise UsageError(f"{word} holds no commit to backport. A range is written OLDER..NEWER.")

    def _pull_number(self, word: str) -> int | None:
        if re.fullmatch(r"#?[1-9][0-9]{0,8}", word):
            is_sha = len(word) > 6 and self._repo.resolve(word)
            return None if is_sha else int(word.lstrip("#"))
        if not (found := re.search(r"([\w.-]+/[\w.-]+)(?:#|/pull/)[0-9]", word)):
            return None
        [ref] = parse_refs([word], found[1])
        if found[1].lower() == self._fork.config.upstream.repo.lower():
            command = advised(self._fork, "pick", str(ref).lstrip("#"))
            raise UsageError(f"{word} is upstream's, not the fork's. Run `{command}`.")
        if found[1].lower() != self._fork.github_repo.lower() or not isinstance(ref, PullRef):
            raise UsageError(f"'{word}' is not a PR of {self._fork.github_repo}. Check it.")
        return ref.number

    def _revision(self, text: str) -> ObjectId:
        try:
            return self._fork.commit(text)
        except UsageError:
            raise UsageError(
                f"'{text[:200]}' is not a branch or commit of the fork. Check it, or fetch it. "
                "Upstream's commits are for `pick`."
            ) from None

    def _range(self, start: ObjectId, end: ObjectId) -> list[Commit]:
        return self._repo.commits(
            "--topo-order", f"--max-count={MAX_COMMITS + 1}", end, f"^{start}"
        )

    def _brought_by(self, commit: ObjectId) -> list[Commit]:
        found = self._session.scratch.commit(commit)
        return self._range(found.parents[0], commit) if found.parents[1:] else [found]

    def _refuse_pinned_patches(self, word: str, commits: Sequence[Commit]) -> None:
        """A copy of a pin would bring its whole base along, and not only the patches on top."""
        session = self._session.for_bump
        messages = [
            patch.message
            for commit in commits
            for patch in session.fork.layout.pinned_patches(session, commit)
        ]
        commands = [
            f"`{advised(self._fork, verb, *map(short, sources))}`"
            for verb, read in (("revert", trailers.reverted), ("pick", trailers.picked_from))
            if (sources := [source for message in messages for source in read(message)])
        ]
        if commands:
            raise RefusedError(
                f"{word} patches the pin, and each target has a pin of its own. "
                f"Run {' and '.join(commands)}."
            )

    def _refuse_upstreams(self, word: str, commits: Sequence[Commit]) -> None:
        """A sync is no patch, and neither is a commit that a plain fork shares with upstream."""
        fork = self._fork
        if base := next(filter(None, map(fork.layout.synced_to, commits)), None):
            command = advised(fork, "bump", base)
            raise RefusedError(f"{word} moves the base, which is no backport. Run `{command}`.")
        self._refuse_pinned_patches(word, commits)
        if commits and fork.layout.merges_patches:
            base = find_base(self._session, commits[0].id).commit
            if base == commits[0].id and not commits[1:]:
                command = advised(fork, "pick", short(base))
                raise UsageError(f"{word} is upstream's, not the fork's. Run `{command}`.")
            if base in {commit.id for commit in commits}:
                raise RefusedError(f"{word} holds upstream's commits. Name the fork's own.")

    @cached_property
    def _github(self) -> GitHub | None:
        is_known = self._fork.config.fork.repo or self._repo.home_remote
        if self._repo.offline or not is_known:
            return None
        try:
            return GitHub(self._fork.github_repo, cache_directory())
        except UsageError:
            return None

    def _pull(self, number: int) -> list[Commit]:
        if not (github := self._github):
            return self._pull_in_history(number)
        try:
            if not (pull := github.pull_request(number)):
                raise UsageError(f"{github.repo} has no PR {number}. Check the number.")
            return self._merged(github, pull)
        except GitHubError as error:
            log.warning("PR %d is looked for in the fork's history. %s", number, error)
            return self._pull_in_history(number)

    def _merged(self, github: GitHub, pull: PullRequest) -> list[Commit]:
        if not pull.merge_commit:
            raise RefusedError(
                f"The fork's PR {pull.number} is {pull.state}, not merged. To backport it all "
                "the same, name its commits."
            )
        landing = ObjectId(pull.merge_commit)
        if not self._repo.resolve(landing):
            Remote(self._repo).fetch_commits([landing])
        commits = self._brought_by(landing)
        if commits[1:] or pull.commit_count == 1:
            return commits
        # A rebase keeps each commit's author and date, and a squash does not.
        listed = {(one.author_email, one.authored) for one in github.commits_of(pull)}
        line = self._repo.commits("--first-parent", f"--max-count={pull.commit_count}", landing)
        return list(takewhile(lambda c: (c.author.email, c.author.time) in listed, line)) or commits

    def _pull_in_history(self, number: int) -> list[Commit]:
        """By the subject that GitHub gives to a merge or a squash. A rebase leaves no mark."""
        fork, mark = self._fork, f"(#{number})"
        merge, found = f"Merge pull request #{number} from ", dict[ObjectId, Commit]()
        names = self._repo.branch_names()
        for one in targets.expand(fork, targets.configured_globs(fork)):
            if one.target not in names:
                continue
            ends = [tip := fork.commit(one.target)]
            if fork.layout.merges_patches:
                ends.append(ObjectId(f"^{find_base(self._session, tip).commit}"))
            greps = ("--fixed-strings", f"--grep={mark}", f"--grep={merge}")
            for commit in self._repo.commits("--first-parent", *greps, *ends):
                is_squash = commit.subject.endswith(mark) and self._is_own_number(commit, mark)
                if is_squash or commit.subject.startswith(merge):
                    found[commit.id] = commit
        if len(found) == 1:
            return self._brought_by(*found)
        if found:
            raise UsageError(f"PR {number} may be {listing(map(short, found))}. Name the commit.")
        raise UsageError(
            f"No target's history shows the fork's PR {number}. Fetch it, or name its commits."
        )

    def _is_own_number(self, commit: Commit, mark: str) -> bool:
        """Whether a subject's number did not come along from the commit that it copies."""
        copied = map(self._session.upstream_message, trailers.picked_from(commit.message))
        return not trailers.backported_from(commit.message) and all(mark not in m for m in copied)
