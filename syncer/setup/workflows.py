"""The GitHub workflows that `init` writes into a fork."""

import logging
import re
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from syncer.errors import RefusedError, UsageError
from syncer.files import write_atomically

log = logging.getLogger(__name__)

ANY_ACTION = f"OWNER/syncer@{'0' * 40}"
"""Stands in the schedule's workflow for wherever a fork keeps syncer."""


def workflows() -> dict[str, bytes]:
    found = files("syncer").joinpath("presets/workflows").iterdir()
    return {
        item.name.removeprefix("syncer-").removesuffix(".yml"): item.read_bytes()
        for item in sorted(found, key=lambda item: item.name)
    }


def plan_workflows(
    root: Path, names: Sequence[str], action: str | None, force: bool
) -> dict[Path, bytes]:
    if action and not re.fullmatch(r"[\w.-]+/[\w./-]+@[\w./-]+|\./[\w./-]*", action, re.ASCII):
        raise UsageError("Write --action as OWNER/NAME@COMMIT, or as ./PATH inside the fork.")
    uses = (ANY_ACTION.encode(), (action or ANY_ACTION).encode())
    shipped, planned = {name: text.replace(*uses) for name, text in workflows().items()}, {}
    for name in map(str.lower, names):
        if name not in shipped:
            raise UsageError(f"There is no workflow '{name}'. Choose from {', '.join(shipped)}.")
        path = root / f".github/workflows/syncer-{name}.yml"
        if path.exists() and not force and path.read_bytes() != shipped[name]:
            raise RefusedError(f"{path} exists already. Edit it, or pass --force to replace it.")
        planned[path] = shipped[name]
    return planned


def write_workflows(planned: dict[Path, bytes]) -> None:
    for path, content in planned.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)
        if ANY_ACTION.encode() in content:
            log.warning("In %s, say where syncer is kept in the last `uses:` line.", path)
