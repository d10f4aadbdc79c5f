"""`schedule.find_fixes`: the search for cures of the failures that every branch inherits."""

from syncer.errors import CheckError
from syncer.fork.trailers import cure_name
from syncer.git.objects import short
from syncer.pick.operations import name_for
from syncer.schedule.desired import (
    CURES,
    DesiredBranch,
    DesiredChange,
    SkippedChange,
    scheduled_prefix,
)
from syncer.schedule.observed import ObservedState
from syncer.search.find_fix import search
from syncer.search.findings import Finding, FixSearch
from syncer.search.trials import CaseTrials
from syncer.validate.results import Result
from syncer.validate.run import Suite
from syncer.validate.selection import ValidateRequest


def desired_cures(observed: ObservedState) -> tuple[list[DesiredBranch], list[SkippedChange]]:
    """Return a branch with the cures that one search proves, and the failures that have none."""
    state = observed.target.state
    fork = state.session.fork
    settings = fork.config.schedule
    prefix = scheduled_prefix(fork)
    # While one cure is on its way, a search would build the target only to find it again.
    is_waiting = any(branch.startswith(prefix + CURES) for branch in observed.live)
    if not fork.config.build or is_waiting or len(observed.open) >= settings.max_open:
        return [], []
    suite = Suite(fork, ValidateRequest(local=True), state.tip)

    def is_wanted(failure: Result) -> bool:
        owners = (v for v in suite.validators if v.name == failure.validator)
        return not failure.known and any(owner.may_inherit(failure) for owner in owners)

    try:
        trials = CaseTrials(suite, settings.max_fix_builds, is_wanted)
        found = search(state, suite, trials, state.session.upstream.tip)
    except CheckError as error:
        # The branches that the config asks for do not wait for this.
        return [], [SkippedChange(fork.target, f"no cures were sought. {error}")]
    uncured = [
        SkippedChange(cure_name(*finding.failure.key), _why_not(finding, found))
        for finding in found.findings
        if not finding.is_cured
    ]
    if not found.plan:
        return [], uncured
    refs = [str(cure.pr or short(cure.commit)) for cure in found.cures]
    commits = [cure.commit for cure in found.cures]
    change = DesiredChange(refs, commits, subject=found.cures[-1].subject)
    branch = prefix + name_for(refs, CURES.removesuffix("-"))
    return [DesiredBranch(branch, [change], plan=found.plan)], uncured


def _why_not(finding: Finding, found: FixSearch) -> str:
    if finding.caused_by:
        return f"it fails from the fork's own {short(finding.caused_by[-1].id)} on"
    if finding.unpicked:
        cure = short(finding.unpicked[-1].commit)
        return f"upstream cures it in {cure}, which a person must pick"
    if found.is_cut_short:
        return "no cure was found within schedule.max_fix_builds"
    return "it fails on the target, and no cure was found upstream"
