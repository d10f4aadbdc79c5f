"""`find-fix`: search for cures, see what else they change, and put them on a branch."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from syncer.errors import UsageError
from syncer.files import exclusive
from syncer.fork.fork import Fork
from syncer.fork.session import open_session
from syncer.fork.state import ForkState
from syncer.fork.targets import branch_name
from syncer.fork.trailers import cures, picked_from, pulls
from syncer.git.objects import ObjectId, short
from syncer.pick.operations import name_for, starting_point
from syncer.pick.plan import PickPlan
from syncer.search.cures import CureSearch
from syncer.search.findings import Cure, FixSearch, SideEffects
from syncer.search.trials import CaseTrials
from syncer.sequencer.pause import Pauses
from syncer.sequencer.run import carry_out, in_the_way
from syncer.upstream.refs import CommitRef, NamedRef, PullRef, parse_refs
from syncer.upstream.resolve import Unmerged
from syncer.validate.compare import require_a_tree_dependent_suite
from syncer.validate.results import Result, Status, Validation
from syncer.validate.run import Suite
from syncer.validate.selection import ValidateRequest, jobs_at_once


def find_fix(
    suite: Suite, to: str | None, branch: str | None, most_builds: int | None
) -> FixSearch:
    """Search for cures, and put them on a branch. A branch that exists is the starting point."""
    fork, origin = suite.fork, suite.commit
    if not fork.config.build:
        require_a_tree_dependent_suite(suite, "so that each candidate is built")
    if branch is not None:
        start, exists = starting_point(fork, branch, suite.revision)
        _refuse_if_paused(fork, branch)
        if exists and start != origin:
            suite = Suite(fork, suite.request, branch)
    with open_session(fork.for_bump()) as session:
        state = ForkState(session, suite.commit)
        tip = _last_commit(state, to)
        found = search(state, suite, CaseTrials(suite, most_builds), tip)
        if not found.findings:
            return replace(found, cures=_recorded_cures(state, origin))
        return replace(found, plan=found.plan and _write_branch(state, found, branch))


def search(state: ForkState, suite: Suite, trials: CaseTrials, tip: ObjectId) -> FixSearch:
    """Find and prove cures for the trials' failures, up to upstream's `tip`. No branch moves."""
    if not trials.failures:
        return FixSearch(trials.start, trials.builds)
    # They run now, while the build is still of the fork's own commit.
    kernels = _other_kernels(suite, trials.failures)
    before = kernels and kernels.run(suite.revision, suite.commit, None)
    found = CureSearch(state, trials, tip, jobs_at_once(suite.fork, suite.request)).run()
    if not (kernels and before and found.proved_on):
        return found
    after = kernels.run(short(found.proved_on), found.proved_on, None)
    return replace(found, side_effects=_side_effects(before, after))


def _last_commit(state: ForkState, to: str | None) -> ObjectId:
    """The upstream commit that --to names, or else upstream's tip."""
    upstream, config = state.session.upstream, state.session.fork.config.upstream
    if to is None:
        return upstream.tip
    refs = parse_refs([to], config.repo)
    is_one = len(refs) == 1 and isinstance(refs[0], PullRef | CommitRef | NamedRef)
    found = state.resolver.lookup(refs[0]) if is_one else []
    if isinstance(found, Unmerged) or not found or found[-1].commit not in upstream.graph:
        raise UsageError(f"--to takes one PR or commit that is on upstream's {config.branch}.")
    return upstream.graph.landing_of(found[-1].commit).id


def _other_kernels(suite: Suite, failures: Sequence[Result]) -> Suite | None:
    """The built-in suite on the GPUs whose kernels fail, which shows how far a cure reaches."""
    gpus = sorted({f.arch for f in failures if f.arch and f.failed_at})
    if not (gpus and suite.fork.config.build):
        return None
    request = ValidateRequest(arches=gpus, validators=["conv"], at_once=suite.request.at_once)
    return Suite(suite.fork, request, suite.revision)


def _side_effects(before: Validation, after: Validation) -> SideEffects:
    old = {result.key: result for result in before.results if result.status is Status.PASSED}
    pairs = [(old[result.key], result) for result in after.results if result.key in old]
    codes = [(was.code, now.code) for was, now in pairs if was.code and now.code]
    broken = tuple(now for _, now in pairs if now.status is Status.FAILED)
    return SideEffects(len(codes), sum(was != now for was, now in codes), broken)


def _recorded_cures(state: ForkState, origin: ObjectId) -> list[Cure]:
    """The cures that an earlier search has put on the branch since `origin`."""
    session = state.session
    repo = session.fork.config.upstream.repo
    return [
        Cure(
            source,
            next(iter(pulls(commit.message, repo)), None),
            session.upstream_message(source).partition("\n")[0],
            tuple(cases),
        )
        for commit in session.fork.layout.patches_between(session, origin, state.tip)
        if (cases := cures(commit.message))
        for source in picked_from(commit.message)[-1:]
    ]


def _refuse_if_paused(fork: Fork, branch: str) -> None:
    if pause := Pauses(fork.repo).of(branch):
        with open_session(fork) as session:
            raise in_the_way(session, pause)


def _write_branch(state: ForkState, found: FixSearch, branch: str | None) -> PickPlan:
    """Commit the proved plan. A branch that moved during the search is never overwritten."""
    session, plan = state.session, found.plan
    fork, repo = session.fork, session.fork.repo
    assert plan
    with exclusive(Pauses(repo).mutex, "this fork"):
        if branch is None:
            branch = _free_name(
                fork, name_for([c.pr or short(c.commit) for c in found.cures], "fix")
            )
        _refuse_if_paused(fork, branch)
        exists = repo.branch_tip(branch) is not None
        done = carry_out(session, replace(plan, branch=branch, branch_exists=exists), None).plan
    assert isinstance(done, PickPlan)
    return done


def _free_name(fork: Fork, name: str) -> str:
    """A branch's whole name, with a number after it if an earlier search has taken that."""
    names = (branch_name(fork, name + (f"-{n}" if n > 1 else "")) for n in itertools.count(1))
    return next(name for name in names if not fork.repo.has_branch(name))
