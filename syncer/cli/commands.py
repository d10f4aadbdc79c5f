"""The commands, grouped by job as `--help` lists them, each with an example."""

from collections.abc import Callable
from typing import NamedTuple

from syncer.cli import backport, bump, pick, review, setup, track, validate
from syncer.report.page import Page


class Entry(NamedTuple):
    """A command's function, and the arguments of its example."""

    function: Callable[..., Page]
    example: str


_CASE = "'convfp16 -F 1 -n 1 -c 8 -H 8 -W 8 -k 8 -y 3 -x 3 -f NHWC -I NHWC -O NHWC'"

GROUPS: dict[str, dict[str, Entry]] = {
    "Set up": {
        "init": Entry(setup.init, "--preset rocmlir"),
        "doctor": Entry(setup.doctor, "--offline"),
        "demo": Entry(setup.demo, "/tmp/syncer-demo"),
        "schema": Entry(setup.schema, "> syncer.schema.json"),
    },
    "Follow upstream": {
        "track": Entry(track.track, "164911 --reason 'wrong numbers on gfx950'"),
        "untrack": Entry(track.untrack, "164911"),
        "decline": Entry(track.decline, "71785 --reason 'too risky for this release'"),
        "status": Entry(track.status, "71785"),
        "scan": Entry(track.scan, "--since 1d --path llvm/lib/Target/AMDGPU"),
    },
    "Pick": {
        "plan": Entry(pick.plan, "164911 --with-deps"),
        "pick": Entry(pick.pick, "161996 164911 --branch gfx950-fix"),
        "backport": Entry(backport.backport, "1695 --target release/7.0"),
        "revert": Entry(pick.revert, "145022 --reason 'breaks gfx942'"),
        "continue": Entry(pick.resume, "--regenerate"),
        "skip": Entry(pick.skip, "--branch gfx950-fix"),
        "abort": Entry(pick.abort, "--keep"),
    },
    "Validate": {
        "validate": Entry(validate.validate, "gfx950-fix --arch gfx950 --against develop"),
        "bisect": Entry(validate.bisect, "gfx950-fix --arch gfx950"),
        "report": Entry(validate.report, "shards/ --markdown summary.md"),
        "kernel": Entry(validate.kernel, f"--arch gfx950 --case {_CASE}"),
    },
    "Review and merge": {
        "check": Entry(review.check, "gfx950-fix"),
        "split": Entry(review.split, "gfx950-fix"),
        "propose": Entry(review.propose, "gfx950-fix --dry-run"),
        "land": Entry(review.land, "2082"),
    },
    "Move the base": {
        "carried": Entry(bump.carried, "--diff"),
        "bump": Entry(bump.bump, "--avoid-reverted --branch new-base"),
    },
    "Run unattended": {
        "run": Entry(review.run, "--mode report"),
    },
}

COMMANDS = {name: entry for group in GROUPS.values() for name, entry in group.items()}
