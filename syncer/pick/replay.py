"""A bump's patches as the steps of a plan, so that they pause and resume as picks do."""

from collections.abc import Iterable, Iterator

from syncer.errors import RefusedError
from syncer.fork import trailers
from syncer.fork.account import Account, Accountant, Fate, Overrides
from syncer.fork.base import new_base
from syncer.fork.series import identity
from syncer.fork.survey import Survey
from syncer.fork.workspace import Workspace
from syncer.git.objects import ObjectId, short
from syncer.globs import Globs
from syncer.pick.pause import Pause
from syncer.pick.plan import APPLIES_CLEANLY, Action, Bumping, Options, Original, Plan, Step
from syncer.pick.planner import describe_conflicts
from syncer.upstream.resolve import Target


def replay_steps(account: Account, fates: Iterable[Fate], onto: ObjectId) -> Iterator[Step]:
    space = account.survey.space
    tree, tests = space.copy_in(onto), Globs(space.fork.config.pick.tests, space.fork.prefix)
    for fate in fates:
        original, merge = _original(space, fate), account.merge(fate, tree)
        if fate.cause == "reverted":  # since the pause began
            yield Step(original, Action.SKIP, fate.reason)
        elif merge.conflicts:
            reason = describe_conflicts(merge.conflicts, tests)
            yield Step(original, Action.CONFLICT, reason, merge.edits, merge.conflicts)
        elif merge.edits:
            tree.apply(merge.edits)
            yield Step(original, Action.PICK, APPLIES_CLEANLY, merge.edits)
        else:
            yield Step(original, Action.SKIP, "it changes nothing here")


def plan_replays(space: Workspace, pause: Pause, bump: Bumping) -> Plan:
    """Plan what a paused bump left to do."""
    repo, tag = space.fork.repo, space.fork.config.fork.subject_prefix
    tip = repo.branch_tip(pause.branch)
    # A run that was killed early has not put the sync on the branch.
    is_on_branch = tip is not None and repo.is_ancestor(bump.sync, tip)
    if not is_on_branch and (tip not in (None, bump.origin) or pause.stopped_at or pause.tips[2:]):
        raise RefusedError(
            f"{pause.branch} no longer holds the bump. Bring it back with "
            f"`git branch -f {pause.branch} {short(pause.tips[-1])}`, or run `syncer abort`."
        )
    start, steps = tip if tip and is_on_branch else bump.sync, tuple[Step, ...]()
    if pause.remaining:
        accountant = Accountant(Survey(space, bump.origin))
        account = accountant.account(new_base(space, bump.base), Overrides(bump.keep, bump.drop))
        remaining = {target.commit for target in pause.remaining}
        done = [identity(commit, tag) for commit in repo.commits(f"{bump.sync}..{start}")]
        fates = []
        for fate in account.fates:
            # So a patch that a killed run has committed is not applied twice.
            if (key := identity(fate.commit, tag)) in done:
                done.remove(key)
            elif fate.commit.id in remaining:
                fates.append(fate)
        steps = tuple(replay_steps(account, fates, start))
    origin = None if is_on_branch else bump.origin
    return Plan(pause.branch, start, bool(tip), Options(), steps, bump=bump, origin=origin)


def _original(space: Workspace, fate: Fate) -> Original:
    config, commit = space.fork.config, fate.commit
    tag = config.fork.subject_prefix
    # An old commit may lack the tag that the fork's rules now ask for.
    tag = "" if not space.fork.prefix or trailers.has_tag(commit.subject, tag) else f"{tag} "
    pr = next(iter(trailers.pulls(fate.message, config.upstream.repo)), None)
    author = space.fork.repo.identity() if fate.kind == "unexplained" else commit.author
    return Original(Target(commit.id, pr, replays=True), commit.subject, tag + fate.message, author)
