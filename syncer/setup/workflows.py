"""The GitHub workflows that `init` writes into a fork."""

import json
import logging
import re
from collections.abc import Sequence
from importlib.metadata import distribution
from importlib.resources import files
from pathlib import Path

from syncer.config.tables import Config
from syncer.config.validators import RemoteTable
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
    """Leave a workflow with just the permissions and the variables that this config needs."""
    tables = (config.all_validators[name] for name in config.default_validators)
    remote = [table for table in tables if isinstance(table, RemoteTable)]
    needed = {permission for table in remote for permission in table.permissions}
    if config.schedule.mode in ("draft", "pr"):
        needed.add("issues: write")
    variables = dict.fromkeys(name for table in remote for name in table.variables)

    def permission(found: re.Match[str]) -> str:
        return found[0] if found[2] in needed else f"{found[1]}# {found[2]}"

    def environment(found: re.Match[str]) -> str:
        indent = found[1]
        if not variables:
            return re.sub(r"(?m)^( +)", r"\1# ", found[0])
        given = dict(re.findall(r"(\w+): (.*)", found[3]))
        # What the template does not know is taken for a secret.
        values = (given.get(name, f"${{{{ secrets.{name} }}}}") for name in variables)
        rows = (f"{indent}  {n}: {value}\n" for n, value in zip(variables, values, strict=True))
        return "".join([indent, found[2], *rows])

    text = re.sub(r"(?m)^( +)(\w+: write)(?= # only)", permission, text)
    return re.sub(r"(?m)^( +)(env: # only.*\n)((?:\1 .*\n)+)", environment, text)
