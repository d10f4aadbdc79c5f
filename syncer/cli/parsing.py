"""What syncer adds to Typer's parsing of a command's options."""

from collections import Counter
from typing import Any

from typer.core import TyperCommand, TyperOption

from syncer.cli.terminal import warn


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
