"""The last paragraph of a commit message, where git looks for trailers."""

import re
from collections.abc import Sequence

from syncer.git.objects import Author

_SIGNOFF = "Signed-off-by: "
_FOOTER = re.compile(r"\n(?:\n(?:[\w-]+: .+|\(cherry picked from commit \w+\)))+\Z")


def with_trailers(message: str, trailers: Sequence[str]) -> str:
    """Add lines to a message's footer. As with `git cherry-pick -x`, its own stay trailers."""
    text = message.rstrip() or "(no message)"
    gap = [] if _FOOTER.search(text) else [""]
    return "\n".join([text, *gap, *trailers, ""])


def signed_off(message: str, user: Author) -> str:
    """Add the user's sign-off, unless it is the last one already, as on a replayed patch."""
    line, footer = f"{_SIGNOFF}{user.name} <{user.email}>", _FOOTER.search(message.rstrip())
    signoffs = [row for row in footer[0].splitlines() if row.startswith(_SIGNOFF)] if footer else []
    return message if signoffs[-1:] == [line] else with_trailers(message, [line])


def lines_to_compare(message: str) -> list[str]:
    """A message's lines, but for blank ones and sign-offs, which make it no other message."""
    return [line for line in message.split("\n") if line.strip() and not line.startswith(_SIGNOFF)]
