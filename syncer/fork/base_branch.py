"""The branch that a fork's base moves along, and where upstream's commits arrive on it."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from syncer.fork.backports import Backports
from syncer.fork.base import branch_holding
from syncer.git.objects import ObjectId

if TYPE_CHECKING:
    from syncer.fork.state import ForkState


class BaseBranch:
    """The configured branch, unless the base lies on a release branch. Making it fetches it."""

    def __init__(self, state: ForkState) -> None:
        self._state, session, base = state, state.session, state.base
        self.history = history = session.base_history
        history.update(since=base.time)
        if history.mirror.can_fetch:
            history.reach(base.time)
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
