"""What syncer adds to Typer's commands: a warning as they parse, and the shape of their help."""

from collections import Counter
from typing import Any

from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption

from syncer.cli.commands import GROUPS
from syncer.cli.terminal import warn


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
