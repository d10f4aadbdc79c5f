"""The GitHub workflows that `init` writes into a fork."""

import json
import logging
import re
from collections.abc import Sequence
from importlib.metadata import distribution
from importlib.resources import files
from pathlib import Path

from syncer.config.tables import Config
from syncer.errors import RefusedError, UsageError
from syncer.files import write_atomically
from syncer.fork.fork import Fork

log = logging.getLogger(__name__)

ANY_ACTION = f"OWNER/syncer@{'0' * 40}"
"""Stands in the schedule's workflow for wherever a fork keeps syncer."""


def workflows() -> dict[str, str]:
    found = files("syncer").joinpath("presets/workflows").iterdir()
    return {
        item.name.removeprefix("syncer-").removesuffix(".yml"): item.read_text("utf-8")
        for item in sorted(found, key=lambda item: item.name)
    }


def check_request(names: Sequence[str], action: str | None) -> None:
    if action and not re.fullmatch(r"[\w.-]+/[\w./-]+@[\w./-]+|\./[\w./-]*", action, re.ASCII):
        raise UsageError("Write --action as OWNER/NAME@COMMIT, or as ./PATH inside the fork.")
    if unknown := [name for name in names if name.lower() not in workflows()]:
        raise UsageError(
            f"There is no workflow '{unknown[0]}'. Choose from {', '.join(workflows())}."
        )


def write_workflows(
    fork: Fork, names: Sequence[str], action: str | None, force: bool
) -> list[Path]:
    planned, action = {}, action or _installed_from()
    for name in map(str.lower, names):
        path = fork.repo.root / f".github/workflows/syncer-{name}.yml"
        text = _least(workflows()[name], fork.config).replace(ANY_ACTION, action or ANY_ACTION)
        if path.exists() and not force and path.read_bytes() != text.encode():
            raise RefusedError(f"{path} exists already. Edit it, or pass --force to replace it.")
        planned[path] = text
    for path, text in planned.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, text.encode())
        if ANY_ACTION in text:
            log.warning("In %s, say where syncer is kept in the last `uses:` line.", path)
    return list(planned)


def _installed_from() -> str | None:
    """`OWNER/NAME@COMMIT`, if pip installed syncer from a repository on GitHub."""
    origin = json.loads(distribution("upstream-syncer").read_text("direct_url.json") or "{}")
    url, commit = origin.get("url", ""), origin.get("vcs_info", {}).get("commit_id")
    repo = re.fullmatch(r"\w+://(?:[^/]+@)?github\.com/([\w.-]+/[\w.-]+?)(?:\.git)?/?", url)
    return f"{repo[1]}@{commit}" if repo and commit else None


def _least(text: str, config: Config) -> str:
    """Comment out the permissions and the secrets that this config does not need."""
    kinds = {config.all_validators[name].kind for name in config.default_validators}
    unneeded = {
        "issues: write": config.schedule.mode not in ("draft", "pr"),
        "actions: write": "actions" not in kinds,
        "env: # only|JENKINS_": "jenkins" not in kinds,
    }
    for start in filter(unneeded.get, unneeded):
        text = re.sub(rf"^( +)(?={start})", r"\1# ", text, flags=re.MULTILINE)
    return text
