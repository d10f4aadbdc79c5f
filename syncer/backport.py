"""`backport`: copying the fork's own commits and PRs from one target to another."""

import logging
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import takewhile

from syncer.errors import RefusedError, UsageError
from syncer.files import exclusive
from syncer.fork import targets, trailers
from syncer.fork.advice import advised
from syncer.fork.base import find_base
from syncer.fork.fork import Fork
from syncer.fork.session import Session, cache_directory, open_session
from syncer.fork.state import ForkState
from syncer.git.branches import Remote
from syncer.git.command import FetchError
from syncer.git.objects import Commit, ObjectId, Patch, short
from syncer.git.repository import Repository
from syncer.github.client import GitHub, PullRequest
from syncer.github.connection import GitHubError
from syncer.patches.compare import source_paths
from syncer.patches.lines import HALF, lines_left
from syncer.patches.survival import merge_has_edits, survival
from syncer.phrases import listing
from syncer.pick.merging import describe_conflicts
from syncer.pick.operations import name_for, starting_point
from syncer.sequencer.message import backport_message
from syncer.sequencer.pause import Pauses
from syncer.sequencer.run import Outcome, carry_out, in_the_way, still_paused
from syncer.sequencer.settling import Settler
from syncer.sequencer.steps import (
    APPLIES_CLEANLY,
    Action,
    BackportOptions,
    Omit,
    Original,
    Plan,
    Replay,
    Step,
    Todo,
)
from syncer.upstream.refs import MAX_REFS, PullRef, parse_refs
from syncer.upstream.resolve import MAX_COMMITS, edits_in_merges
from syncer.upstream.wording import says_revert

log = logging.getLogger(__name__)


def words_of(arguments: Sequence[str]) -> list[str]:
    """Split the arguments at spaces and commas, and return each REF once."""
    words = list(dict.fromkeys(w for text in arguments for w in re.split(r"[\s,]+", text) if w))
    if not 0 < len(words) <= MAX_REFS:
        raise UsageError(f"Name 1 to {MAX_REFS:,} of the fork's PRs, commits or ranges.")
    return words


def starting_state(repo: Repository, commit: Commit) -> ObjectId | None:
    """What a commit's own edits start from: its parent, or the tree of git's merge of its parents.

    None if that merge conflicts, so that the edits cannot be told from the resolution.
    """
    first, *others = commit.parents
    if not others:
        return first
    return None if others[1:] else repo.merged_tree(first, others[0])


class ForkResolver:
    """Resolves REFs in the fork, as `upstream.resolve` does upstream."""

    def __init__(self, session: Session) -> None:
        self._session, self._fork, self._repo = session, session.fork, session.fork.repo

    def resolve(self, words: Sequence[str]) -> list[Commit]:
        """Each commit once, parents first. A merge gives what it brought, and its own edits."""
        found = {commit.id: commit for word in words for commit in self._commits(word)}
        if len(found) > MAX_COMMITS:
            raise UsageError(f"That is more than the limit of {MAX_COMMITS:,} commits.")
        first, *others = found
        shared = others and self._repo.merge_base(first, *others)
        ends = [*found, *(["--not", f"{shared}^@"] if shared else [])]
        order = self._repo.commit_ids("--topo-order", "--reverse", *ends) if others else [first]
        return [found[commit] for commit in order if commit in found]

    def _commits(self, word: str) -> list[Commit]:
        """The commits to copy for one REF."""
        start, dots, end = word.partition("..")
        if number := self._pull_number(word):
            commits = self._pull(number)
        elif dots and start and end:
            commits = self._range(self._revision(start), self._revision(end))
        else:
            commits = self._brought_by(self._revision(word))
        self._refuse_upstreams(word, commits)
        singles = [commit for commit in commits if len(commit.parents) == 1]
        merges = [commit for commit in commits if commit.parents[1:]]
        clean = {merge: starting_state(self._repo, merge) for merge in merges}
        if edited := [merge.id for merge in merges if not clean[merge] and self._has_edits(merge)]:
            raise RefusedError(edits_in_merges(edited, [commit.id for commit in singles[::-1]]))
        if singles:
            return singles + [merge for merge in merges if clean[merge] not in (None, merge.tree)]
        raise UsageError(f"{word} holds no commit to backport. A range is written OLDER..NEWER.")

    def _has_edits(self, merge: Commit) -> bool:
        base = self._repo.merge_base(*merge.parents)
        return merge_has_edits(self._session.scratch, merge, base, self._repo)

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
        """Refuse commits that patch a pin, since a copy would bring its whole base along."""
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
        """Refuse a sync, and a commit that a plain fork shares with upstream."""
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
        """The fork on GitHub, unless the command is offline or nothing says where that is."""
        with suppress(UsageError):
            return None if self._repo.offline else GitHub(self._fork.github_repo, cache_directory())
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
        """A PR's commits, found by the subject of GitHub's merge or squash. A rebase has none."""
        fork, mark = self._fork, f"(#{number})"
        merge, found = f"Merge pull request #{number} from ", dict[ObjectId, Commit]()
        for tip in _target_tips(fork).values():
            ends = [tip]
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


def _needs_whole_tree(session: Session, commits: Sequence[Commit]) -> bool:
    """Whether some commits edit files of the fork's that lie outside upstream's source."""
    fork = session.fork
    if not fork.prefix:
        return not fork.layout.commits_are_patches
    paths = (path for patch in _patches(session.whole, commits) for path in patch.paths)
    return not all(path.startswith(f"{fork.prefix}/") for path in paths)


def todos_for(
    session: Session, commits: Sequence[Commit], start: ObjectId, allow_reverted: bool
) -> list[Todo]:
    """Leave out the picks that the target has in another way, and refuse reverted work."""
    fork, state = session.fork, cache(lambda tip: ForkState(session, tip))
    others = [tip for name, tip in _target_tips(fork).items() if name != fork.target]
    # A commit's home is the tip of the first other target that has it, or else the commit itself.
    homes = {
        commit: next((tip for tip in others if fork.repo.is_ancestor(commit.id, tip)), commit.id)
        for commit in commits
    }
    sources = {
        commit: _upstream_sources(session, commit, homes[commit], state) for commit in commits
    }
    taken = {name for commit in commits for name in (commit.id, *sources[commit])}

    def todo(commit: Commit) -> Todo:
        picked = sources[commit]
        if picked and all(map(state(start).resolver.is_on_branch, picked)):
            statuses = list(map(state(start).contains.commit, picked))
            if all(status.is_held for status in statuses):
                return Omit(commit.id, None, statuses[0].evidence)
        if allow_reverted:
            return Replay(commit.id)
        reverts = {"the fork": _revert_of(session, commit, homes[commit])}
        # A trailer may name a commit of the fork's own, or one that nobody has any more.
        for source in (one for one in picked if state(start).resolver.is_on_branch(one)):
            chain = state(start).follow([source]).holding(source)[0]
            if source in chain.versions and source != chain.live:
                reverts["upstream"] = chain.revert_of(source)
        for who, revert in reverts.items():
            if revert and revert not in taken:
                why = (
                    f"{who} reverted it in {short(revert)}. Pass --allow-reverted to copy it anyway"
                )
                return Omit(commit.id, None, why, is_refused=True)
        return Replay(commit.id)

    return list(map(todo, commits))


def _target_tips(fork: Fork) -> dict[str, ObjectId]:
    """The tip of each configured target that this clone has, by its name."""
    names = fork.repo.branch_names()
    configured = targets.expand(fork, targets.configured_globs(fork), names)
    return {one.target: fork.commit(one.target) for one in configured if one.target in names}


def _upstream_sources(
    session: Session, commit: Commit, home: ObjectId, state: Callable[[ObjectId], ForkState]
) -> list[ObjectId]:
    """The upstream commits that one of the fork's is a pick of, by its trailers or by hand."""
    if not session.fork.layout.commits_are_patches or commit.parents[1:]:
        return []
    if named := trailers.own_picked_from(commit.message, session.upstream_message):
        return named
    if not _patches(session, [commit])[0].changes:
        return []
    try:
        is_patch = commit.id in state(home).history.position
        return state(home).provenance.sources(commit) if is_patch else []
    except FetchError as error:
        log.warning("Could not tell whether %s is a pick. %s", short(commit.id), error)
        return []


def _revert_of(session: Session, commit: Commit, tip: ObjectId) -> ObjectId | None:
    """The commit that has left one of the fork's commits reverted by `tip`, whatever it says."""
    whole, fork = session.whole, session.fork
    [patch] = _patches(whole, [commit])
    paths = source_paths(patch, fork.tests)
    if lines_left(session.scratch, patch, whole.vendored_tree(tip), paths).share > HALF:
        return None

    def edits_of(names: Collection[str]) -> dict[Commit, Patch]:
        walk = ("--topo-order", "--reverse", "--no-merges", "--full-history", tip, f"^{commit.id}")
        edits = fork.repo.commits(*walk, "--", *names)
        later = [one for one in edits if one.parents and not fork.layout.synced_to(one)]
        return dict(zip(later, _patches(whole, later), strict=True))

    return survival(session.scratch, patch, paths, edits_of, says_revert).revert


def plan_backports(
    session: Session,
    branch: str,
    start: ObjectId,
    todos: Sequence[Todo],
    options: BackportOptions,
    may_ask: bool = True,
) -> Plan:
    """Plan the copies. `session` is the whole repository's if `options` ask for that.

    With `may_ask`, --resolve runs the user's resolver.
    """
    settler, resolve = Settler(session), options.resolve
    steps = tuple(_steps(session, start, todos, settler, resolve)) if todos else ()
    while may_ask and resolve and settler.ask_resolver(branch, start, steps):
        steps = tuple(_steps(session, start, todos, settler, resolve))
    return Plan(branch, start, start, True, options, steps)


def _steps(
    session: Session, start: ObjectId, todos: Sequence[Todo], settler: Settler, resolve: bool
) -> Iterator[Step]:
    scratch = session.scratch
    found = scratch.commits([todo.commit for todo in todos])
    commits, fork = [found[todo.commit] for todo in todos], session.fork
    tree, merger = session.vendored_tree(start), session.merger(start, ("fork", "backport"))
    series = {name for commit in commits for name in _names(commit)}
    for todo, commit, patch in zip(todos, commits, _patches(session, commits), strict=True):
        original = Original(todo, commit.subject, backport_message(commit), commit.author)
        copy = _copy_in(fork.repo, commit, start)
        revert = copy and _revert_of(session, scratch.commit(copy), start)
        # A series that holds a commit and its revert has been backported whole.
        if copy and not (revert and series.isdisjoint(_names(scratch.commit(revert)))):
            reason = (
                "already in its history" if copy == commit.id else f"already there as {short(copy)}"
            )
            yield Step(original, Action.SKIP, reason)
        elif isinstance(todo, Omit):
            yield Step(original, Action.REFUSE if todo.is_refused else Action.SKIP, todo.reason)
        elif not patch.changes:
            yield Step(original, Action.SKIP, "it is an empty commit")
        elif (merge := merger.merge(patch, tree)).conflicts:
            reason = describe_conflicts(merge.conflicts, fork.tests)
            step = Step(original, Action.CONFLICT, reason, merge.edits, merge.conflicts)
            if settled := settler.settle(step, tree.file, resolve):
                tree.apply(settled.edits)
            yield settled or settler.with_proposals(step)
        elif merge.changes_nothing:
            yield Step(original, Action.SKIP, "the target already has this content")
        else:
            tree.apply(merge.edits)
            reason = f"the target had reverted it in {short(revert)}" if revert else APPLIES_CLEANLY
            yield Step(original, Action.PICK, reason, merge.edits)


def _patches(session: Session, commits: Sequence[Commit]) -> list[Patch]:
    tree_of, fork = session.scratch.tree_of, session.fork
    ends = ((starting_state(fork.repo, c) or c.parents[0], c.id) for c in commits)
    pairs = [(tree_of(old, fork.prefix), tree_of(new, fork.prefix)) for old, new in ends]
    return session.scratch.diffs(pairs, fork.repo)


def _names(commit: Commit) -> list[ObjectId]:
    """A commit's id, and those of the commits that it is a backport of."""
    return [commit.id, *trailers.backported_from(commit.message)]


def _copy_in(repo: Repository, commit: Commit, start: ObjectId) -> ObjectId | None:
    """The newest commit in `start`'s history that is this one or a copy of it."""
    names = _names(commit)
    greps = ("--fixed-strings", *(f"--grep={name}" for name in names))
    for one in repo.commits("--topo-order", *greps, start, f"^{commit.id}"):
        originals = {*trailers.backported_from(one.message), *trailers.picked_from(one.message)}
        if not originals.isdisjoint(names):
            return one.id
    return next((n for n in names if repo.resolve(n) and repo.is_ancestor(n, start)), None)


@dataclass(frozen=True)
class BackportRequest:
    """The arguments of `backport`."""

    refs: Sequence[str]
    branch: str | None
    onto: str | None
    dry_run: bool
    allow_reverted: bool
    resolve: bool


def backport(fork: Fork, request: BackportRequest) -> tuple[Fork, Outcome]:
    """Copy commits to the target. The fork is returned as the steps' paths see it."""
    words, pauses = words_of(request.refs), Pauses(fork.repo)
    with exclusive(pauses.mutex, "this fork"), open_session(fork, is_quick=True) as session:
        commits = ForkResolver(session).resolve(words)
        # A branch or a range names other commits next week, and those get a branch of their own.
        numbers = [word.lstrip("#") for word in words if re.fullmatch(r"#?\d{1,9}", word)]
        names = numbers if len(numbers) == len(words) else [short(one.id) for one in commits]
        name = name_for(names, "backport")
        branch = targets.branch_name(fork, name) if request.branch is None else request.branch
        start, exists = starting_point(fork, branch, request.onto)
        options = BackportOptions(_needs_whole_tree(session, commits), request.resolve)
        todos = todos_for(session, commits, start, request.allow_reverted)
        view = session.whole if options.is_whole else session
        plan = plan_backports(view, branch, start, todos, options, may_ask=not request.dry_run)
        plan = replace(plan, branch_exists=exists)
        if request.dry_run or plan.first(Action.REFUSE):
            return view.fork, Outcome(plan)
        if pause := pauses.of(branch):
            if pause.operation.kind != "backport" or pause.operation.is_whole != options.is_whole:
                raise in_the_way(view, pause)
            if outcome := still_paused(view, pause, plan):
                return view.fork, outcome
        return view.fork, carry_out(view, plan, pause)
