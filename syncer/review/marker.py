"""The last line of a PR's body, and refreshing a body without losing what a person wrote in it.

The marker is a comment, which GitHub does not show. Open PRs keep theirs, so its form must stay:

    <!-- syncer 1 picks=1a2b3c4d5e,... state=DIGEST title=HASH lines=HASHES -->

`lines` holds a short hash of each line that syncer wrote. Any other line is a person's.
"""

import base64
import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher

_FORM = re.compile(r"<!-- syncer 1((?: [a-z]+=[\w+/,]*)*) -->")
_BOX = re.compile(r"^(\s*[-*] )\[[xX]\]")
_HASH_LENGTH = 4


@dataclass(frozen=True)
class Marker:
    """What syncer last wrote in a PR, as a comment in its body."""

    picks: tuple[str, ...] = ()
    """The start of each upstream commit's id."""
    state: str = ""
    """A digest of all that the body was made from."""
    title: str = ""
    lines: str = ""

    def __str__(self) -> str:
        fields = f"picks={','.join(self.picks)} state={self.state} title={self.title}"
        return f"<!-- syncer 1 {fields} lines={self.lines} -->"


def marker_in(body: str) -> Marker | None:
    for line in reversed(_lines(body)):
        if found := _FORM.fullmatch(line.strip()):
            fields = dict(field.split("=") for field in found[1].split())
            picks = tuple(filter(None, fields.get("picks", "").split(",")))
            return Marker(picks, *(fields.get(name, "") for name in ("state", "title", "lines")))
    return None


def reads_the_same(old: str, new: str) -> bool:
    """Whether two bodies have the same text and picks, whatever else their markers say."""
    before, after = marker_in(old), marker_in(new)
    return bool(before and after and before.picks == after.picks and _shown(old) == _shown(new))


def line_hash(line: str) -> str:
    """Hash a line, ignoring a box's tick and the spaces that GitHub's editor trims."""
    plain = _BOX.sub(r"\1[ ]", line.rstrip())
    return base64.b64encode(hashlib.sha256(plain.encode(errors="replace")).digest()[:3]).decode()


def refreshed(body: str, text: str, marker: Marker) -> str:
    """Return `text` and its marker, with whatever a person has added to `body` in its place."""
    earlier = (marker_in(body) or Marker()).lines
    old = [earlier[at : at + _HASH_LENGTH] for at in range(0, len(earlier), _HASH_LENGTH)]
    shown = _shown(body)
    new = _lines(text)
    hashes = list(map(line_hash, new))
    ticked = {line_hash(line) for line in shown if _BOX.match(line)}
    moved = _places(old, hashes)
    additions: dict[int, list[str]] = defaultdict(list)
    for after, lines in _additions(old, shown):
        anchor = max((moved[index] for index in moved if index <= after), default=-1)
        # Inside a table or a block of code, it would break that.
        while 0 <= anchor < len(new) - 1 and new[anchor].strip() and new[anchor + 1].strip():
            anchor += 1
        additions[anchor] += ["", *lines, ""]
    result = [*additions[-1]]
    for index, line in enumerate(new):
        result += [line.replace("[ ]", "[x]", 1) if hashes[index] in ticked else line]
        added = additions[index]
        # The blank lines around an addition must not grow with each refresh.
        added = added[1:] if added and not line.strip() else added
        result += added[:-1] if added and not "".join(new[index + 1 : index + 2]).strip() else added
    return "\n".join([*result, "", str(replace(marker, lines="".join(hashes)))]).strip()


def _lines(text: str) -> list[str]:
    return text.replace("\r\n", "\n").strip("\n").split("\n") if text.strip() else []


def _shown(body: str) -> list[str]:
    """Return the lines of a body without its marker."""
    return [line for line in _lines(body) if not _FORM.fullmatch(line.strip())]


def _places(old: Sequence[str], new: Sequence[str]) -> dict[int, int]:
    blocks = SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks()
    return {first + step: second + step for first, second, size in blocks for step in range(size)}


def _additions(old: Sequence[str], shown: Sequence[str]) -> list[tuple[int, list[str]]]:
    """Find each run of a person's lines, and the place of syncer's line before it."""
    blank = line_hash("")
    # Blank lines are left out of the match, so that those inside a person's text stay theirs.
    ours = [index for index, value in enumerate(old) if value != blank]
    filled = [index for index, line in enumerate(shown) if line.strip()]
    places = _places([line_hash(shown[index]) for index in filled], [old[index] for index in ours])
    origin = {filled[at]: ours[there] for at, there in places.items()}
    runs: dict[int, list[str]] = defaultdict(list)
    after = -1
    for index, line in enumerate(shown):
        if index in origin:
            after = origin[index]
        else:
            runs[after].append(line)
    return [(after, lines) for after, run in runs.items() if (lines := _lines("\n".join(run)))]
