"""The `syncer` command.

Each command imports what it needs when it runs, which keeps `--help` quick.
"""

import gc
import io
import logging
import os
import signal
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption

from syncer.cli import pick, review, search, setup, track, validate
from syncer.cli.common import with_common_options
from syncer.cli.terminal import show, warn
from syncer.errors import ExternalError, InterruptError, SyncerError, UsageError
from syncer.report.page import Page

log = logging.getLogger(__name__)


_CASE = "'convfp16 -F 1 -n 1 -c 8 -H 8 -W 8 -k 8 -y 3 -x 3 -f NHWC -I NHWC -O NHWC'"

# For each command, its function and the arguments of its example.
GROUPS: dict[str, dict[str, tuple[Callable[..., Page], str]]] = {
    "Set up": {
        "init": (setup.init, "--preset rocmlir"),
        "doctor": (setup.doctor, "--offline"),
        "demo": (setup.demo, "/tmp/syncer-demo"),
        "schema": (setup.schema, "> syncer.schema.json"),
    },
    "Follow upstream": {
        "track": (track.track, "164911 --reason 'wrong numbers on gfx950'"),
        "untrack": (track.untrack, "164911"),
        "decline": (track.decline, "71785 --reason 'too risky for this release'"),
        "status": (track.status, "71785"),
        "scan": (track.scan, "--since 1d --path llvm/lib/Target/AMDGPU"),
    },
    "Pick": {
        "plan": (pick.plan, "164911 --with-deps"),
        "pick": (pick.pick, "161996 164911 --branch gfx950-fix"),
        "backport": (pick.backport, "1695 --target release/7.0"),
        "revert": (pick.revert, "145022 --reason 'breaks gfx942'"),
        "continue": (pick.resume, "--regenerate"),
        "skip": (pick.skip, "--branch gfx950-fix"),
        "abort": (pick.abort, "--keep"),
    },
    "Validate": {
        "validate": (validate.validate, "gfx950-fix --arch gfx950 --against develop"),
        "bisect": (search.bisect, "gfx950-fix --arch gfx950"),
        "find-fix": (search.find_fix, f"--arch gfx950 --case {_CASE}"),
        "reduce": (search.reduce, "--validator ir --output report --seconds 60"),
        "report": (validate.report, "shards/ --markdown summary.md"),
        "kernel": (validate.kernel, f"--arch gfx950 --case {_CASE}"),
    },
    "Review and merge": {
        "check": (review.check, "gfx950-fix"),
        "split": (review.split, "gfx950-fix"),
        "propose": (review.propose, "gfx950-fix --dry-run"),
        "land": (review.land, "2082"),
    },
    "Move the base": {
        "carried": (track.carried, "--diff"),
        "bump": (track.bump, "--avoid-reverted --branch new-base"),
    },
    "Run unattended": {
        "run": (review.run, "--mode report"),
    },
}

COMMANDS = {name: entry for group in GROUPS.values() for name, entry in group.items()}


class Group(TyperGroup):
    """`syncer` itself, whose help lists the commands by job."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for heading, names in GROUPS.items():
            rows = [(name.ljust(width), self.commands[name].help) for name in names]
            with formatter.section(heading):
                formatter.write_dl(rows)


class Command(TyperCommand):
    """A command that warns of a repeated option which takes one value. The last still wins."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:  # as it is for a shell's completion
            _, _, given = self.make_parser(ctx).parse_args(list(args))
            for option, times in Counter(given).items():
                takes_one = isinstance(option, TyperOption) and not (
                    option.multiple or option.is_flag
                )
                if takes_one and times > 1:
                    warn(f"{option.opts[-1]} takes one value, so only the last of {times} counts.")
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """Show each argument as its metavar spells it. Typer would add brackets of its own."""
        arguments = (param for param in self.params if isinstance(param, TyperArgument))
        return ["[OPTIONS]", *(str(argument.metavar) for argument in arguments)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """List the arguments without their Python types, and then the options."""
        rows: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for param in self.get_params(ctx):
            if record := param.get_help_record(ctx):
                if isinstance(param, TyperArgument):
                    rows["Arguments"].append((str(param.metavar), record[1]))
                else:
                    rows["Options"].append(record)
        for heading in filter(rows.get, rows):
            with formatter.section(heading):
                formatter.write_dl(rows[heading])

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        """Show the example on one line, so that it can be copied."""
        with formatter.section("Example"):
            formatter.write(f"  {self.epilog}\n")


# A shell's completion script sets it, and expects the candidates on standard output.
_COMPLETE = "_SYNCER_COMPLETE"
_SETTINGS: dict[str, Any] = {"help_option_names": ["-h", "--help"], "max_content_width": 100}


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"syncer {version('upstream-syncer')}")
        raise typer.Exit


def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Track and pick upstream LLVM pull requests into a fork, and validate them for its GPUs.

    New here? Run `syncer demo`. `syncer COMMAND --help` shows an example.
    """


def _app(first_word: str) -> typer.Typer:
    """The Typer app. It has only the command that is named, if one is, to spare time."""
    app = typer.Typer(
        cls=Group,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings=_SETTINGS,
    )
    app.callback()(_top)
    for name in [first_word] if first_word in COMMANDS else COMMANDS:
        function, example = COMMANDS[name]
        shown = f"syncer {name} {example}"
        app.command(name, cls=Command, epilog=shown)(with_common_options(function))
    return app


def run(arguments: Sequence[str]) -> int:
    """Run a command line and return its exit status. Every failure becomes a message here."""
    error: SyncerError
    try:
        first, *rest = arguments or ["--help"]
        command = typer.main.get_command(_app(first))
        if os.environ.get(_COMPLETE):
            command.main([], "syncer", _COMPLETE)
        name, words = "syncer", [first, *rest]
        if isinstance(command, Group) and first in COMMANDS:
            # Parsing `syncer`'s own options imports pydantic, which a command's help can spare.
            command, name, words = command.commands[first], f"syncer {first}", rest
        with command.make_context(name, words, **_SETTINGS) as context:
            command.invoke(context)
        return 0
    except typer.Exit as done:
        return done.exit_code
    except SystemExit as done:  # Typer's completion ends so
        return int(done.code or 0)
    except SyncerError as raised:
        error = raised
    except typer.TyperException as raised:
        message = raised.format_message()
        stop = "" if message.endswith((".", "?")) else "."
        error = UsageError(f"{message}{stop} See --help.")
    except KeyboardInterrupt:
        error = InterruptError("Interrupted. Nothing is lost: run the command again.")
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except OSError as raised:
        error = ExternalError(f"{raised}. Fix that, and run the command again.")
    except Exception as raised:
        log.debug("%s", traceback.format_exc())
        error = ExternalError(f"Unexpected {raised!r}. Please report it, with the output of -v.")
    return show(Page({}, error=error), as_json="--json" in arguments)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # A cancelled job or a closed terminal is cleaned up after as Ctrl-C is.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) is not signal.SIG_IGN:  # as under nohup
            signal.signal(ending, signal.default_int_handler)
    # Otherwise pydantic reads the metadata of every installed package.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "true")
    # Most of a short run is imports, which make many objects and no garbage.
    gc.set_threshold(500_000)
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
