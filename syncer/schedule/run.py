"""`run`: the whole job, with no state but what git and GitHub hold."""

import logging
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from syncer.errors import SyncerError, UsageError
from syncer.files import exclusive
from syncer.fork.fork import Fork
from syncer.fork.survey import Survey
from syncer.fork.workspace import Workspace, open_workspace
from syncer.git.objects import ObjectId
from syncer.git.remote import Remote
from syncer.github.connection import patiently
from syncer.github.pulls import Pull
from syncer.review.body import Writer
from syncer.review.hub import Hub
from syncer.review.span import Span
from syncer.schedule.board import Board
from syncer.schedule.chores import picker_for
from syncer.schedule.notices import Notices
from syncer.schedule.outcome import BrokenBuildError, Outcome, Run, Trouble
from syncer.schedule.picking import Picker, Work
from syncer.schedule.tending import Tending
from syncer.schedule.wants import Part, Want, Wants
from syncer.validate.results import Verdict

log = logging.getLogger(__name__)

_LOOK_AHEAD = 50


def run(fork: Fork, words: Sequence[str], mode: str | None) -> Run:
    repo, branch = fork.repo, fork.config.fork.branch
    mode = mode or ("report" if repo.offline else fork.config.schedule.mode)
    hub = _hub(fork, mode)
    remote = Remote(repo) if hub or repo.home_remote else None
    with (
        exclusive(fork.state_directory / "run-mutex", "the schedule"),
        open_workspace(fork) as space,
    ):
        tip = remote.fetch(branch) if remote and remote.is_reachable else fork.commit(branch)
        survey, wants = patiently(lambda: _survey(space, tip, words))
        picker = Picker(survey, remote.name if remote else None)
        if hub and remote:
            schedule = _Schedule(hub, remote, picker, mode, is_whole=not words)
            outcomes = schedule.run(list(wants), may_tidy=not wants.is_partial)
            return Run(mode, outcomes, wants.asides, target=schedule.target)
        outcomes = [Outcome(want.branch, want.refs) for want in wants]
        for outcome, want in zip(outcomes, wants, strict=True):
            with _apart(outcome):
                _plan(picker, outcome, want)
        return Run(mode, [o for o in outcomes if o.state != "done"], wants.asides)


def _hub(fork: Fork, mode: str) -> Hub | None:
    """A report reads GitHub if it can, to tell what is out already."""
    try:
        return Hub(fork, ", or pass --mode report")
    except UsageError:
        if mode != "report":
            raise
        return None


def _survey(space: Workspace, tip: ObjectId, words: Sequence[str]) -> tuple[Survey, Wants]:
    """If GitHub does not answer, "nothing has landed" is not the conclusion."""
    survey = Survey(space, tip)
    wants = Wants(survey, words)
    if survey.github and survey.github.failure:
        raise survey.github.failure
    return survey, wants


def _plan(picker: Picker, outcome: Outcome, want: Want) -> Work | None:
    work = picker_for(picker, want.branch).start(want)
    if isinstance(work, Trouble):
        outcome.state, outcome.trouble = "attention", work
        return None
    outcome.state, outcome.detail = ("ready", work.summary) if work else ("done", "")
    return work


@contextmanager
def _apart(outcome: Outcome) -> Iterator[None]:
    """One branch's failure does not hold back the others."""
    try:
        yield
    except SyncerError as error:
        outcome.state, outcome.error = "error", error
    except BrokenBuildError as error:
        outcome.state, outcome.broken_build = "error", error.result
        outcome.verdict = Verdict.INCOMPLETE
        outcome.detail = "it cannot be built here. Nothing was pushed, and the next run tries again"


class _Schedule:
    def __init__(self, hub: Hub, remote: Remote, picker: Picker, mode: str, is_whole: bool) -> None:
        self._hub, self._remote, self._picker = hub, remote, picker
        self._mode, self._is_whole = mode, is_whole
        self._writer, self._cap = Writer(hub.fork), hub.fork.config.schedule.max_open
        # A project that wants a person to open its PRs wants no issue or comment from a tool.
        self._notices = Notices(hub) if mode in ("draft", "pr") else None
        self._board = Board(hub, remote, picker)
        self._outcomes: list[Outcome] = []
        self._not_regenerated = 0
        self.target: Outcome | None = None

    def run(self, wanted: Sequence[Want], may_tidy: bool) -> list[Outcome]:
        board, wants = self._board, {want.branch: want for want in wanted}
        live = [name for name in board.live if self._is_whole or name in wants]
        self._hub.expect([board.tips[name] for name in live])
        # The branches that are out come first, since they decide how much room there is.
        for name in live:
            with self._recording(name, wants.get(name)) as outcome:
                self._carry_on(outcome, wants.get(name))
        busy = {outcome.branch for outcome in self._outcomes}
        new = [want for want in wanted if want.branch not in busy]
        for index, want in enumerate(new):
            if not board.knows_of(want.branch) and self._has_room():
                board.look_up(other.branch for other in new[index : index + _LOOK_AHEAD])
            with self._recording(want.branch, want) as outcome:
                self._begin(outcome, want)
        self._report_broken_build()
        if self._notices and self._is_whole and may_tidy:
            told = filter(None, (*self._outcomes, self.target))
            self._notices.close_others({outcome.branch for outcome in told})
        return self._outcomes

    def _report_broken_build(self) -> None:
        """Tell of it once, under the target's name, however many branches it keeps back."""
        broken = next((o.broken_build for o in self._outcomes if o.broken_build), None)
        if broken:
            name = self._hub.fork.config.fork.branch
            summary = f"No branch can be validated: {broken.detail}"
            command = f"syncer doctor && syncer validate {shlex.quote(name)} --local"
            trouble = Trouble("failed", summary, command, "the build", failures=(broken,))
            self.target = Outcome(name, [], "attention", trouble=trouble)
            with _apart(self.target):
                self._tell(self.target, None)

    @contextmanager
    def _recording(self, branch: str, want: Want | None) -> Iterator[Outcome]:
        outcome = Outcome(branch, want.refs if want else [])
        if pull := self._board.open.get(branch):
            outcome.pr, outcome.url = pull.number, pull.url
        with _apart(outcome):
            yield outcome
        if outcome.state != "done":
            self._outcomes.append(outcome)

    def _carry_on(self, outcome: Outcome, want: Want | None) -> None:
        board, picker = self._board, picker_for(self._picker, outcome.branch)
        span = board.span(board.tips[outcome.branch])
        held = Want(outcome.branch, [Part((), picker.new_sources(span))])
        if not span.members or picker.is_spent(span):
            if outcome.pr:
                outcome.state, outcome.detail = "open", "the fork has all of it now: close the PR"
            elif span.members and not picker.made(span):
                outcome.state, outcome.detail = "closed", "the fork has all of it now: delete it"
        elif not outcome.pr and held.commits and (closed := board.closed_for(held)):
            outcome.state, outcome.detail = "closed", f"a person closed PR {closed.number}"
        elif self._mode == "report":
            outcome.state, outcome.commit = "open" if outcome.pr else "pushed", span.tip
        else:
            tending = self._tending(outcome)
            self._finish(tending, tending.update(span, want and self._unclaimed(want)))

    def _begin(self, outcome: Outcome, whole: Want) -> None:
        board, want = self._board, self._unclaimed(whole)
        if not want.parts:
            place = board.holder(whole.branch, whole.parts[0].commits)
            outcome.state, outcome.detail = "elsewhere", f"{place} has it"
        elif closed := board.closed_for(want):
            outcome.state, outcome.detail = "closed", f"a person closed PR {closed.number}"
        elif not self._has_room():
            outcome.state, outcome.detail = "queued", f"schedule.max_open is {self._cap}"
        elif board.holds_a_persons_work(want.branch):
            summary = "Its branch is in the way: its PR was closed, and it holds a person's work"
            command = f"git push {self._remote.name} --delete {want.branch}"
            outcome.state = "attention"
            outcome.trouble = Trouble("refused", summary, command, board.tips[want.branch])
            self._tell(outcome, None)
        elif not (work := _plan(self._picker, outcome, want)):
            self._tell(outcome, None)
        elif work.builds and self._not_regenerated >= self._cap:
            outcome.state = "queued"
            outcome.detail = f"{self._cap} others could not be regenerated, and wait for a person"
        elif self._mode != "report":
            made, outcome.detail = work.write(), ""
            if isinstance(made, Trouble):
                outcome.state, outcome.trouble = "attention", made
                self._not_regenerated += 1
                self._tell(outcome, None)
            else:
                log.info("Made %s", want.branch)
                self._finish(replace(self._tending(outcome), may_open=True), board.span(made))

    def _unclaimed(self, want: Want) -> Want:
        """Without the changes that are on their way in another branch."""
        parts = [part for part in want.parts if not self._board.holder(want.branch, part.commits)]
        return replace(want, parts=parts)

    def _finish(self, tending: Tending, span: Span) -> None:
        self._board.note(tending.outcome.branch, span)
        tending.finish(span)
        self._tell(tending.outcome, tending.pull)

    def _tell(self, outcome: Outcome, pull: Pull | None) -> None:
        if self._notices:
            self._notices.settle(outcome, pull)

    def _tending(self, outcome: Outcome) -> Tending:
        board, name = self._board, outcome.branch
        pulls = len(board.open.keys() | {o.branch for o in self._outcomes if o.pr})
        helpers = (self._hub, self._remote, picker_for(self._picker, name), self._writer)
        place = (board.tips.get(name), board.open.get(name))
        return Tending(*helpers, self._mode, outcome, *place, may_open=pulls < self._cap)

    def _has_room(self) -> bool:
        """A failed validation leaves no PR but costs a build, so those have a cap of their own."""
        places = {
            outcome.branch
            for outcome in self._outcomes
            if outcome.pr
            or outcome.state in ("ready", "pushed")
            or (outcome.error and outcome.commit)
        }
        costly = (o for o in self._outcomes if o.broken_build or "pushed" in o.writes)
        failed = [outcome for outcome in costly if outcome.branch not in places]
        is_full = max(len(places | self._board.open.keys()), len(failed)) >= self._cap
        return not (is_full and self._is_whole)
