"""The commands, grouped by job as `--help` lists them, each with an example."""

from collections.abc import Callable
from typing import NamedTuple

from syncer.cli import bump, pick, review, search, setup, track, validate
from syncer.report.page import Page


class CommandEntry(NamedTuple):
    """A command's function, and the arguments of its example."""

    function: Callable[..., Page]
    example: str


_CASE = "'convfp16 -F 1 -n 1 -c 8 -H 8 -W 8 -k 8 -y 3 -x 3 -f NHWC -I NHWC -O NHWC'"

GROUPS: dict[str, dict[str, CommandEntry]] = {
    "Set up": {
        "init": CommandEntry(setup.init, "--preset rocmlir"),
        "doctor": CommandEntry(setup.doctor, "--offline"),
        "demo": CommandEntry(setup.demo, "/tmp/syncer-demo"),
        "schema": CommandEntry(setup.schema, "> syncer.schema.json"),
    },
    "Follow upstream": {
        "track": CommandEntry(track.track, "164911 --reason 'wrong numbers on gfx950'"),
        "untrack": CommandEntry(track.untrack, "164911"),
        "decline": CommandEntry(track.decline, "71785 --reason 'too risky for this release'"),
        "status": CommandEntry(track.status, "71785"),
        "scan": CommandEntry(track.scan, "--since 1d --path llvm/lib/Target/AMDGPU"),
    },
    "Pick": {
        "plan": CommandEntry(pick.plan, "164911 --with-deps"),
        "pick": CommandEntry(pick.pick, "161996 164911 --branch gfx950-fix"),
        "backport": CommandEntry(pick.backport, "1695 --target release/7.0"),
        "revert": CommandEntry(pick.revert, "145022 --reason 'breaks gfx942'"),
        "continue": CommandEntry(pick.resume, "--regenerate"),
        "skip": CommandEntry(pick.skip, "--branch gfx950-fix"),
        "abort": CommandEntry(pick.abort, "--keep"),
    },
    "Validate": {
        "validate": CommandEntry(validate.validate, "gfx950-fix --arch gfx950 --against develop"),
        "bisect": CommandEntry(search.bisect, "gfx950-fix --arch gfx950"),
        "find-fix": CommandEntry(search.find_fix, f"--arch gfx950 --case {_CASE}"),
        "reduce": CommandEntry(search.reduce, "--validator ir --output report --seconds 60"),
        "report": CommandEntry(validate.report, "shards/ --markdown summary.md"),
        "kernel": CommandEntry(validate.kernel, f"--arch gfx950 --case {_CASE}"),
    },
    "Review and merge": {
        "check": CommandEntry(review.check, "gfx950-fix"),
        "split": CommandEntry(review.split, "gfx950-fix"),
        "propose": CommandEntry(review.propose, "gfx950-fix --dry-run"),
        "land": CommandEntry(review.land, "2082"),
    },
    "Move the base": {
        "carried": CommandEntry(bump.carried, "--diff"),
        "bump": CommandEntry(bump.bump, "--avoid-reverted --branch new-base"),
    },
    "Run unattended": {
        "run": CommandEntry(review.run, "--mode report"),
    },
}

COMMANDS = {name: entry for group in GROUPS.values() for name, entry in group.items()}
