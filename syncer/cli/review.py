"""`check`, `split`, `propose`, `land` and `run`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from syncer.cli.common import CommittingToTarget, Common, Targeted
from syncer.cli.validate import Require
from syncer.errors import SyncerError
from syncer.report.page import Page

Branch = Annotated[
    str | None, typer.Argument(metavar="[BRANCH]", help="Default: the one that is checked out.")
]


def check(
    common: Targeted,
    commit_range: Annotated[
        str | None,
        typer.Argument(metavar="[RANGE]", help="A..B, or a branch. Default: what HEAD adds."),
    ] = None,
) -> Page:
    """Hold a branch to the fork's history rules."""
    from syncer.fork.session import open_session
    from syncer.report.review import check_page
    from syncer.review import rules
    from syncer.review.commit_range import range_of

    tip = (commit_range or "").rpartition("..")[2] or "HEAD"
    with open_session(common.fork(tip)) as session:
        commits = range_of(session, commit_range)
        return check_page(commits, rules.check(session, commits))


def split(
    common: CommittingToTarget,
    branch: Branch = None,
    upstream_branch: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: BRANCH-upstream.")
    ] = None,
    fork_branch: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: BRANCH-fork.")
    ] = None,
) -> Page:
    """Divide a branch into upstream's changes and the fork's own."""
    from syncer.report.review import split_page
    from syncer.review.split import split

    return split_page(split(common.fork(branch or "HEAD"), branch, (upstream_branch, fork_branch)))


def propose(
    common: Targeted,
    branch: Branch = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print it, and send nothing.")] = False,
    draft: Annotated[bool, typer.Option("--draft", help="Open it as a draft.")] = False,
    remote: Annotated[
        str | None, typer.Option(metavar="NAME", help="Push here, such as to your own fork.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Replace commits that only the remote's branch has.")
    ] = False,
) -> Page:
    """Push a branch, and open or refresh its pull request."""
    from syncer.report.review import proposal_page
    from syncer.review.propose import propose

    fork = common.fork(branch or "HEAD")
    proposal = propose(fork, branch, to=remote, draft=draft, force=force, dry_run=dry_run)
    return proposal_page(proposal)


def land(
    common: Targeted,
    pull: Annotated[str, typer.Argument(metavar="PR", help="The fork's PR: its number or URL.")],
    require: Require = None,
) -> Page:
    """Merge a validated pull request, with every commit kept."""
    from syncer.report.review import landing_page
    from syncer.review.land import land
    from syncer.validate.results import Level

    required = Level(require) if require else None
    return landing_page(land(common.fork(), pull, bool(common.targets), required))


def run(
    common: CommittingToTarget,
    refs: Annotated[
        list[str] | None, typer.Argument(metavar="[REF]...", help="Only these, in one branch.")
    ] = None,
    mode: Annotated[
        Literal["report", "branch", "draft", "pr"] | None,
        typer.Option(case_sensitive=False, help="How far to go. Default: schedule.mode."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="The same as --mode report.")] = False,
    json_file: Annotated[
        Path | None, typer.Option("--report", metavar="FILE", help="Write the JSON here too.")
    ] = None,
    markdown: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a summary in Markdown here.")
    ] = None,
    outputs: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Append a workflow step's outputs here.")
    ] = None,
) -> Page:
    """Pick, validate and publish whatever the fork is waiting for."""
    import json

    from syncer.files import check_writable, opened
    from syncer.report.schedule import run_markdown, run_outputs, run_page
    from syncer.schedule.outcome import ScheduledRun
    from syncer.schedule.run import run

    paths = [path and common.cwd / path for path in (json_file, markdown, outputs)]
    check_writable(paths)
    try:
        done = run(
            Common.fork(common), common.targets or (), refs or (), "report" if dry_run else mode
        )
    except SyncerError as error:
        done = ScheduledRun(mode, [], [], error)
    page = run_page(done)
    texts = (json.dumps(page.json, indent=1), run_markdown(done), run_outputs(done))
    for path, how, text in zip(paths, "wwa", texts, strict=True):
        if path:
            with opened(path, how) as file:
                file.write(text)
    return page
