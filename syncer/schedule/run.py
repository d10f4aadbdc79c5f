"""`run`: the whole job, with no state but what git and GitHub hold."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from syncer.errors import SyncerError
from syncer.files import exclusive
from syncer.fork.fork import Fork
from syncer.fork.survey import Survey
from syncer.fork.workspace import Workspace, open_workspace
from syncer.git.objects import ObjectId
from syncer.git.remote import Remote
from syncer.github.connection import patiently
from syncer.github.pulls import EndedPull, Pull
from syncer.phrases import count
from syncer.pick.plan import Action
from syncer.review.body import Writer
from syncer.review.hub import Hub
from syncer.review.marker import marker_in
from syncer.review.span import Span, span_between
from syncer.schedule.notices import Notices
from syncer.schedule.outcome import Outcome, Run, Trouble
from syncer.schedule.picking import Picker
from syncer.schedule.tending import Tending
from syncer.schedule.wants import BRANCHES, Want, Wants

log = logging.getLogger(__name__)

_LOOK_AHEAD = 50


def run(fork: Fork, words: Sequence[str], mode: str | None) -> Run:
    repo, branch = fork.repo, fork.config.fork.branch
    mode = mode or ("report" if repo.offline else fork.config.schedule.mode)
    hub = None if mode == "report" else Hub(fork, ", or pass --mode report")
    remote = Remote(repo) if hub or repo.home_remote else None
    with (
        exclusive(fork.state_directory / "run-mutex", "the schedule"),
        open_workspace(fork) as space,
    ):
        tip = remote.fetch(branch) if remote and remote.is_reachable else fork.commit(branch)
        survey, wants = patiently(lambda: _survey(space, tip, words))
        picker = Picker(survey, remote.name if remote else None)
        if hub and remote:
            outcomes = _Schedule(hub, remote, picker, mode).run(
                list(wants), not words, not wants.is_partial
            )
        else:
            outcomes = [_report(picker, want) for want in wants]
    return Run(mode, outcomes, wants.asides)


def _survey(space: Workspace, tip: ObjectId, words: Sequence[str]) -> tuple[Survey, Wants]:
    """If GitHub does not answer, "nothing has landed" is not the conclusion."""
    survey = Survey(space, tip)
    wants = Wants(survey, words)
    if survey.github and survey.github.failure:
        raise survey.github.failure
    return survey, wants


def _report(picker: Picker, want: Want) -> Outcome:
    outcome = Outcome(want.branch, want.refs)
    with _apart(outcome):
        if isinstance(plan := picker.start(want), Trouble):
            outcome.state, outcome.trouble = "attention", plan
        else:
            picks = sum(step.action is Action.PICK for step in plan.steps)
            outcome.detail = f"{count(picks, 'commit')} would be picked"
    return outcome


@contextmanager
def _apart(outcome: Outcome) -> Iterator[None]:
    """One branch's failure does not hold back the others."""
    try:
        yield
    except SyncerError as error:
        outcome.state, outcome.error = "error", error


class _Schedule:
    def __init__(self, hub: Hub, remote: Remote, picker: Picker, mode: str) -> None:
        self._hub, self._remote, self._picker, self._mode = hub, remote, picker, mode
        self._writer, self._cap = Writer(hub.fork), hub.fork.config.schedule.max_open
        # A project that wants a person to open its PRs wants no issue or comment from a tool.
        self._notices = Notices(hub) if mode != "branch" else None
        self._tips = remote.tips(f"{BRANCHES}*")
        self._all_open = hub.pulls.all_open()
        ours = hub.pulls.source(BRANCHES)
        self._open = {
            p.source.partition(":")[2]: p for p in self._all_open if p.source.startswith(ours)
        }
        self._ended: dict[str, list[EndedPull]] = {}
        self._taken: dict[ObjectId, str] = {}
        self._outcomes: list[Outcome] = []

    def run(self, wanted: Sequence[Want], is_whole: bool, may_tidy: bool) -> list[Outcome]:
        wants = {want.branch: want for want in wanted}
        names = [name for name in self._tips if is_whole or name in wants]
        self._look_up([name for name in names if name not in self._open])
        # GitHub keeps a closed PR's head, so a branch that is still there is free to be used again.
        live = [n for n in names if all(p.head != self._tips[n] for p in self._ended.get(n, ()))]
        self._remote.fetch_commits([self._tips[name] for name in live])
        self._hub.expect([self._tips[name] for name in live])
        # The branches that are out come first, since they decide how much room there is.
        for name in sorted(live, key=lambda name: name not in self._open):
            outcome = Outcome(name, wants[name].refs if name in wants else [])
            with self._recording(outcome):
                self._carry_on(outcome, wants.get(name))
        busy = {outcome.branch for outcome in self._outcomes}
        new = [want for want in wanted if want.branch not in busy]
        for index, want in enumerate(new):
            if want.branch not in self._ended and (self._has_room() or not is_whole):
                self._look_up([other.branch for other in new[index : index + _LOOK_AHEAD]])
            outcome = Outcome(want.branch, want.refs)
            with self._recording(outcome):
                self._begin(outcome, want, is_asked_for=not is_whole)
        if self._notices and is_whole and may_tidy:
            self._notices.close_others({outcome.branch for outcome in self._outcomes})
        return self._outcomes

    def _look_up(self, branches: Sequence[str]) -> None:
        self._ended |= self._hub.pulls.ended([name for name in branches if name not in self._ended])

    @contextmanager
    def _recording(self, outcome: Outcome) -> Iterator[None]:
        if pull := self._open.get(outcome.branch):
            outcome.pr, outcome.url = pull.number, pull.url
        with _apart(outcome):
            yield
        # Work on a branch ends in another state, unless the fork has all of it already.
        if outcome.state != "ready":
            self._outcomes.append(outcome)

    def _carry_on(self, outcome: Outcome, want: Want | None) -> None:
        span = self._span(self._tips[outcome.branch])
        is_all_vendored = not any(member.own for member in span.members)
        if not span.members or (is_all_vendored and self._picker.effect(span) is False):
            if outcome.pr:
                outcome.state, outcome.detail = "open", "the fork has all of it now: close the PR"
            elif span.members and not self._picker.made(span):
                outcome.state, outcome.detail = "closed", "the fork has all of it now: delete it"
            return
        tending = self._tending(outcome)
        self._finish(tending, tending.update(span, want))

    def _begin(self, outcome: Outcome, want: Want, is_asked_for: bool) -> None:
        if place := self._elsewhere(want):
            outcome.state, outcome.detail = "elsewhere", f"{place} has it"
        elif closed := self._closed_for(want, self._ended.get(want.branch, ())):
            outcome.state, outcome.detail = "closed", f"a person closed PR {closed.number}"
        elif not is_asked_for and not self._has_room():
            outcome.state = "queued"
            outcome.detail = f"schedule.max_open is {self._cap}"
        elif isinstance(plan := self._picker.start(want), Trouble):
            outcome.state, outcome.trouble = "attention", plan
            self._tell(outcome, None)
        elif (tip := self._picker.commit(plan)) != plan.start:
            log.info("Picked %s", want.branch)
            self._finish(replace(self._tending(outcome), may_open=True), self._span(tip))

    def _finish(self, tending: Tending, span: Span) -> None:
        self._taken |= dict.fromkeys(span.sources, tending.outcome.branch)
        tending.finish(span)
        self._tell(tending.outcome, tending.pull)

    def _tell(self, outcome: Outcome, pull: Pull | None) -> None:
        if self._notices:
            self._notices.settle(outcome, pull)

    def _tending(self, outcome: Outcome) -> Tending:
        pushed, pull = self._tips.get(outcome.branch), self._open.get(outcome.branch)
        places = len(self._open.keys() | {o.branch for o in self._outcomes if o.pr})
        return Tending(
            self._hub,
            self._remote,
            self._picker,
            self._writer,
            self._mode,
            outcome,
            pushed,
            pull,
            places < self._cap,
        )

    def _span(self, tip: ObjectId) -> Span:
        return span_between(self._picker.survey.space, self._picker.survey.tip, tip)

    def _has_room(self) -> bool:
        """Failures leave no PR, so they have a cap of their own: each costs a build."""
        out = self._open.keys() | {o.branch for o in self._outcomes if o.pr or o.state == "pushed"}
        failed = [
            o for o in self._outcomes if not o.pr and "pushed" in o.writes and o.state != "pushed"
        ]
        return len(out) < self._cap and len(failed) < self._cap

    def _elsewhere(self, want: Want) -> str | None:
        """Another branch or a member's PR that already picks all of it."""
        if want.commits and all(commit in self._taken for commit in want.commits):
            return self._taken[want.commits[0]]
        for pull in self._all_open:
            is_ours = pull.source.startswith(self._hub.pulls.source(""))
            if (is_ours or pull.is_by_member) and _holds(pull.body, want):
                return f"PR {pull.number}"
        return None

    def _closed_for(self, want: Want, ended: Sequence[EndedPull]) -> EndedPull | None:
        for pull in (pull for pull in ended if not pull.is_merged):
            if marker_in(pull.body) and want.commits:
                if _holds(pull.body, want):
                    return pull
            else:
                self._remote.fetch_commits([ObjectId(pull.head)])
                if not self._picker.lacks(want, self._span(ObjectId(pull.head))):
                    return pull
        return None


def _holds(body: str, want: Want) -> bool:
    picks = marker.picks if (marker := marker_in(body)) else ()
    return bool(want.commits and picks) and all(commit.startswith(picks) for commit in want.commits)
