"""The commands in a page's `console` blocks, and the output that the page shows for them."""

import json
import re
from dataclasses import dataclass

ELLIPSIS = "..."

_BLOCK = re.compile(r"(?<=^```console\n)(?:.*\n)*?(?=```$)", re.MULTILINE)
_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


@dataclass(frozen=True)
class Step:
    command: str
    shown: str


def steps(text):
    return [Step(*found) for block in _BLOCK.findall(text) for found in _COMMAND.findall(block)]


def with_outputs(text, outputs):
    """The text, with these outputs after its commands."""
    outputs = iter(outputs)
    return _BLOCK.sub(
        lambda block: _COMMAND.sub(lambda step: f"$ {step[1]}\n{next(outputs)}", block[0]), text
    )


def as_shown(output, shown):
    """Real output, cut where the page cuts it. It equals `shown` if the page is right.

    In a page, "..." stands for part of a line or, on a line of its own, for any lines.
    """
    real, result, is_skipping = output.splitlines(), [], False
    for row in shown.splitlines():
        if row == ELLIPSIS:
            is_skipping = True
            continue
        pattern = ".*".join(map(re.escape, row.split(ELLIPSIS)))
        at = next((n for n, other in enumerate(real) if re.fullmatch(pattern, other)), None)
        # A blank line is no landmark, unless it ends a cut.
        if at is not None and (row or is_skipping or at == 0):
            result += [*([ELLIPSIS] if is_skipping else real[:at]), row]
            real, is_skipping = real[at + 1 :], False
    return "".join(f"{row}\n" for row in result + ([ELLIPSIS] if is_skipping else real))


def json_examples(text):
    """Each `json` block of a page, by the command that stands before it."""
    found = re.findall(r"^`(syncer .*)`\n\n```json\n((?:.*\n)*?)```$", text, re.MULTILINE)
    return {command: json.loads(block) for command, block in found}


def cut_like(real, shown):
    """A real JSON value, with only the keys, the first entries and the text that `shown` has."""
    if isinstance(real, dict) and isinstance(shown, dict):
        return {key: cut_like(real[key], shown[key]) for key in real if key in shown}
    if isinstance(real, list) and isinstance(shown, list) and shown:
        return list(map(cut_like, real, shown))
    if isinstance(real, str) and isinstance(shown, str):
        return as_shown(real, shown).strip() if shown != ELLIPSIS else shown
    return real
