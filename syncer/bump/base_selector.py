"""Choosing the commit that the base moves to."""

import json
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from syncer.errors import RefusedError, UsageError
from syncer.fork.advice import advised
from syncer.fork.ancestry import BaseAncestry, Presence
from syncer.fork.base import branch_holding, fork_point, new_base
from syncer.fork.state import ForkState
from syncer.git.command import FetchError
from syncer.git.objects import ObjectId, Summary, short
from syncer.upstream.chains import Chain
from syncer.upstream.history import DAY, History
from syncer.upstream.refs import CommitRef, NamedRef, PullRef, Ref, parse_refs
from syncer.upstream.resolve import Resolver, Unmerged, split_steps

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BumpTarget:
    """How the user said where to move."""

    ref: str | None = None
    include: Sequence[str] = ()
    avoid_reverted: bool = False
    wait_days: float = 0


@dataclass(frozen=True)
class LaterRevert:
    """A commit of the new base that upstream reverts after it."""

    commit: ObjectId
    pr: int | None
    subject: str
    revert: ObjectId


class BaseSelector:
    """Chooses among the commits of the base's branch. Only a named commit may be on another."""

    def __init__(self, state: ForkState) -> None:
        self._state, self._session, self._base = state, state.session, state.base
        self.history = state.base_branch.history

    def choose(self, bump_target: BumpTarget) -> ObjectId | None:
        """The new base, or None if the fork has no need to move."""
        if bump_target.include:
            return self._including(bump_target)
        ref = bump_target.ref
        target = self._named(ref) if ref else self._newest(bump_target.wait_days)
        is_outside = target not in self.history.graph
        if is_outside and target == self._now:
            return None
        if ref:
            self._refuse_going_back(target)
        if is_outside:
            return target
        if not self._is_ahead(target):
            # A pin may be moved from an LLVM fork back to upstream's own commit.
            return target if ref and self._now != target else None
        return self._newest_clean(target) if bump_target.avoid_reverted else target

    def branch_of(self, commit: ObjectId) -> History | None:
        """The branch that a base would lie on. None if that is no branch that syncer follows."""
        if commit in self.history.graph:
            return self.history
        return branch_holding(self._session, self._session.scratch.commit(commit))

    def commits_to(self, target: ObjectId) -> list[Summary] | None:
        """The commits that a bump crosses, or None if either end is on no branch."""
        base = self._base.commit
        if base not in self.history.graph or not (branch := self.branch_of(target)):
            return None
        start = base if base in branch.graph else branch.last_shared(self.history)
        return branch.between(start, target) if start else None

    def _refuse_going_back(self, target: ObjectId) -> None:
        """Refuse an older base. Of two branches, the newer leaves the trunk later."""
        session, base, new = self._session, self._base.commit, target
        if not (branch := self.branch_of(target)):
            new = fork_point(session, target, session.mirror_with(target)).commit
            branch = self.branch_of(new) or self.history
        if branch is self.history or base in branch.graph:
            position = branch.graph.position
            is_older = position.get(new, -1) < position.get(base, -1)
            reason = f"{short(target)} is older than the base {short(base)}"
        else:
            trunk = session.trunk
            trunk.update(since=self._base.time)
            ours = base if self.history is trunk else trunk.last_shared(self.history)
            theirs = new if branch is trunk else trunk.last_shared(branch)
            position = trunk.graph.position
            is_older = not (ours and theirs) or position.get(theirs, -1) <= position.get(ours, -1)
            reason = f"{short(target)}, on {branch.branch}, lacks commits of {trunk.branch} that "
            reason += f"the base {short(base)} has"
            if ours and ours == theirs:
                is_older = session.scratch.commit(new).committed < self._base.time
                reason = f"{short(target)} is older than the base {short(base)}"
        if is_older:
            raise RefusedError(f"{reason}, and a bump only moves forward. Name a later commit.")

    def later_reverts(self, target: ObjectId) -> list[LaterRevert]:
        """The changes in `target` that upstream reverts after it."""
        state, upstream = self._state, self._session.upstream
        if target == upstream.tip:
            return []
        ancestry = BaseAncestry(self._session, new_base(self._session, target), state.trials)
        after = upstream.graph.between(ancestry.last_merged, upstream.tip)
        citations = state.chains.citations
        suspects = [
            commit.id
            for commit in after
            if citations.subject_kind(commit.id)
            or any(citation.verb == "reverts" for citation in citations.made_by(commit.id))
        ]
        chains, found = state.follow(suspects), []
        for chain in dict.fromkeys(c for suspect in suspects for c in chains.holding(suspect)):
            held = [c for c in chain.commits if ancestry.descends_from(upstream.graph[c])]
            if held and held[-1] in chain.versions and (later := chain.after(held[-1])):
                commit = upstream.graph[held[-1]]
                # A base from another repository may have reverted it already.
                if target in upstream.graph or ancestry.presence(commit.id) is Presence.BASE:
                    pr = citations.pr(commit.id)
                    found.append(LaterRevert(commit.id, pr, commit.subject, later[0]))
        return found

    @cached_property
    def _now(self) -> ObjectId:
        return self._session.fork.layout.revision(self._session, self._state.tip)

    def _place(self, commit: ObjectId) -> int:
        return self.history.graph.position.get(commit, -1)

    def _is_ahead(self, commit: ObjectId) -> bool:
        if self._base.commit in self.history.graph:
            return self._place(commit) > self._place(self._base.commit)
        return commit == self.history.tip or self.history.graph[commit].committed > self._base.time

    def _newest(self, wait_days: float) -> ObjectId:
        mainline, limit = self.history.graph.mainline, time.time() - wait_days * DAY
        old_enough = (c for c in reversed(mainline) if not wait_days or c.committed <= limit)
        return next(old_enough, mainline[0]).id

    def _required_arrival(self, commit: ObjectId) -> ObjectId:
        if arrival := self._state.base_branch.arrival(commit):
            return arrival
        raise RefusedError(
            f"{self.history.branch} of {self.history.mirror.name} has not merged {short(commit)} "
            f"yet. Wait for that{self._or_pick(commit)}."
        )

    def _or_pick(self, commit: ObjectId) -> str:
        session = self._session
        if session.fork.layout.takes_patches and commit in session.upstream.graph:
            return f", or run `{advised(session.fork, 'pick', short(commit))}`"
        return ""

    def _named(self, word: str) -> ObjectId:
        session, history = self._session, self.history
        if word == session.fork.layout.patches_branch():
            own = History(session.base_mirror, f"refs/heads/{word}")
            own.update()
            return own.tip
        resolver = Resolver(history, history.branch, session.scratch, None, self._base.time, {})
        ref = self._one_ref(word)
        if isinstance(ref, NamedRef):
            name = split_steps(ref.name)[0]
            is_here = name == history.branch or history.graph.starting_with(name)
            is_apart = history.mirror is not session.upstream.mirror
            if not (is_here or (is_apart and session.releases.names.find(name))):
                resolver = self._state.resolver
            return self._on_a_branch(resolver.revision(ref.name), name)
        if isinstance(ref, CommitRef) and not (ref.sha.isdigit() and len(ref.sha) < 10):
            if history.graph.starting_with(ref.sha):
                return self._required_arrival(resolver.revision(ref.sha))
            if len(ref.sha) == 40:
                # Only a commit that is on the branch is worth deepening its history for.
                resolver.is_on_branch(ObjectId(ref.sha))
            return self._on_a_branch(self._commit(ref.sha), ref.sha)
        return self._required_arrival(self._landed(ref)[-1])

    def _commit(self, sha: str) -> ObjectId:
        """A commit of the base's repository or of upstream's, on whichever branch."""
        if len(sha) == 40:
            with suppress(FetchError):
                return new_base(self._session, ObjectId(sha)).commit
        return self._state.resolver.revision(sha)

    def _on_a_branch(self, commit: ObjectId, name: str) -> ObjectId:
        """The commit, if the base can be found there afterwards, or else the merge that took it."""
        session = self._session
        branch = self.branch_of(commit)
        if branch and branch is not self.history:
            return branch.graph.landing_of(commit).id
        if branch or commit in session.upstream.graph:
            return self._required_arrival(commit)
        if not session.fork.layout.history_tells_base:
            return commit
        if arrival := self._state.base_branch.arrival(commit):
            return arrival
        mirror, globs = session.releases.mirror, list(session.releases.globs)
        if not mirror.can_fetch:
            raise FetchError(
                f"The cache does not show which branch {short(commit)} is on. "
                "Run the command once without --offline."
            )
        named = session.releases.names.find(name)
        line = f"releases = {json.dumps([*globs, (named and named.branch) or 'ITS-BRANCH'])}"
        raise RefusedError(
            f"{short(commit)} is not on {session.trunk.branch} of {mirror.name}, nor on a release "
            f"branch there, so the base could not be found afterwards. If it is a release, put "
            f"`{line}` under [upstream] in {session.fork.config_path}."
        )

    def _one_ref(self, word: str) -> Ref:
        refs = parse_refs([word], self._session.fork.config.upstream.repo)
        if len(refs) > 1 or not isinstance(refs[0], PullRef | CommitRef | NamedRef):
            raise UsageError(
                "Name one commit, PR, tag or branch to move to, or several with --to-include."
            )
        return refs[0]

    def _landed(self, ref: Ref) -> list[ObjectId]:
        answer = self._state.resolver.lookup(ref)
        why = answer.why if isinstance(answer, Unmerged) else answer[0].unmerged
        if isinstance(answer, Unmerged) or why:
            raise RefusedError(f"The base cannot move to hold {ref}: {why}.")
        return [target.commit for target in answer]

    def _including(self, bump_target: BumpTarget) -> ObjectId | None:
        chains = self._chains(bump_target.include)
        states = {chain: self._presence(chain) for chain in chains}
        # A pin's picks do as well as its base, until it moves and leaves them behind.
        picks_suffice = self._session.fork.layout.prefers_bumps
        needed = [chain.commits[-1] for chain in chains if states[chain] is not Presence.BASE]
        if not needed or (picks_suffice and all(one.is_held for one in states.values())):
            return None
        target = max(map(self._required_arrival, needed), key=self._place)
        while awaited := self._awaited(target, chains, bump_target.avoid_reverted):
            target = max(map(self._required_arrival, awaited), key=self._place)
        if not self._is_ahead(target):
            status = advised(self._session.fork, "status", short(needed[0]))
            raise RefusedError(
                f"The base descends from {short(needed[0])} already, but the change was undone "
                f"since. No bump brings it back: `{status}` shows who undid it."
            )
        ancestry = BaseAncestry(self._session, new_base(self._session, target), self._state.trials)
        for commit in needed if target not in self._session.upstream.graph else ():
            if ancestry.presence(commit) is Presence.REVERTED:
                raise RefusedError(
                    f"{self.history.branch} merged {short(commit)} and reverted it. "
                    f"Wait for its return{self._or_pick(commit)}."
                )
        return target

    def _chains(self, words: Sequence[str]) -> list[Chain]:
        refs = parse_refs(words, self._session.fork.config.upstream.repo)
        self._state.resolver.expect(refs, ration=False)
        named = [commit for ref in refs for commit in self._landed(ref)]
        chains = self._state.follow(named)
        found = list(dict.fromkeys(chain for commit in named for chain in chains.holding(commit)))
        for chain in found:
            if chain.live is None and chain.commits[-1] not in named:
                raise RefusedError(
                    f"Upstream reverted {short(chain.versions[-1])} in {short(chain.commits[-1])}, "
                    "so no commit holds it live. Leave it out, or wait for its reland."
                )
        return found

    def _presence(self, chain: Chain) -> Presence:
        """Whether the fork has a change, or its revert if the chain ends in one."""
        if chain.live:
            return self._state.contains.chain(chain).presence
        revert = self._session.upstream.graph[chain.commits[-1]]
        return Presence.BASE if self._state.ancestry.descends_from(revert) else Presence.ABSENT

    def _awaited(self, target: ObjectId, chains: Sequence[Chain], clean: bool) -> list[ObjectId]:
        """The later commits without which `target` will not do."""
        awaited = [one.revert for one in self._added_and_reverted(target)] if clean else []
        for chain in chains:
            arrivals = [self._state.base_branch.arrival(commit) for commit in chain.commits]
            held = sum(at is not None and self._place(at) <= self._place(target) for at in arrivals)
            # It is between a revert and the reland.
            awaited += chain.commits[held : held + 1] if held and held % 2 == 0 else []
        return awaited

    def _added_and_reverted(self, target: ObjectId) -> list[LaterRevert]:
        """The later reverts of what the bump adds. No target avoids what the base has already."""
        in_base, upstream = self._state.ancestry.descends_from, self._session.upstream
        return [r for r in self.later_reverts(target) if not in_base(upstream.graph[r.commit])]

    def _newest_clean(self, bound: ObjectId) -> ObjectId | None:
        target = bound
        while bad := self._added_and_reverted(target):
            first = min((self._required_arrival(one.commit) for one in bad), key=self._place)
            target = self.history.graph[first].parents[0]
            if not self._is_ahead(target):
                log.warning(
                    "Every commit up to %s holds a change that upstream reverts later.",
                    short(bound),
                )
                return None
        if target != bound:
            log.warning("To avoid later reverts, it stops short of %s.", short(bound))
        return target
