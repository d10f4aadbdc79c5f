"""The GitHub workflows that `init` writes into a fork, and that `doctor` checks."""

import json
import logging
import re
import shlex
from collections.abc import Sequence
from importlib.metadata import distribution
from importlib.resources import files
from pathlib import Path

from syncer.config.tables import Config
from syncer.errors import RefusedError, UsageError
from syncer.files import write_atomically
from syncer.fork.fork import Fork
from syncer.github.connection import Connection, token
from syncer.github.pulls import Pulls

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
        text = _with_config(_with_least_access(workflows()[name], fork.config), fork)
        text = text.replace(ANY_ACTION, action or ANY_ACTION)
        if path.exists() and not force and path.read_bytes() != text.encode():
            raise RefusedError(f"{path} exists already. Edit it, or pass --force to replace it.")
        planned[path] = text
    for path, text in planned.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, text.encode())
        if ANY_ACTION in text:
            log.warning("In %s, say where syncer is kept in the last `uses:` line.", path)
    return list(planned)


def scheduled(fork: Fork) -> dict[Path, str]:
    """Return the text of each of the fork's workflows that uses syncer's Action."""
    paths = sorted((fork.repo.root / ".github/workflows").glob("*.y*ml"))
    texts = {path: path.read_text("utf-8", errors="replace") for path in paths}
    return {
        path: text
        for path, text in texts.items()
        if path.name == "syncer-schedule.yml" or re.search(r"uses: *\S+/syncer@", text)
    }


def workflow_problems(fork: Fork) -> list[str]:
    """Say what would stop the fork's scheduled workflows, and what to do about it."""
    ours = scheduled(fork)
    problems = [
        f"{path.name} still has the placeholder for the Action. In its `uses:` line, name the "
        "repository and the commit that you take syncer from."
        for path, text in ours.items()
        if re.search(r"uses: *OWNER/", text)
    ]
    uses_job_token = not all(re.search(r"(?m)^ +token:", text) for text in ours.values())
    opens_pulls = fork.config.schedule.mode in ("draft", "pr")
    if uses_job_token and opens_pulls and token() and not fork.repo.offline:
        allowed = Pulls(Connection(None), fork.github_repo).may_be_opened_by_actions()
        setting = '"Allow GitHub Actions to create and approve pull requests"'
        if allowed is None:
            log.info("Only an administrator's token can see whether %s is on.", setting)
        elif not allowed:
            problems.append(
                f"{fork.github_repo} does not let Actions create PRs. Turn on {setting} under "
                "Settings, Actions, General, or give the Action another `token`."
            )
    return problems


def _with_config(text: str, fork: Fork) -> str:
    """Have a workflow pass on a config that is not the usual one."""
    if fork.has_usual_config:
        return text
    path = fork.config_path.parent.resolve() / fork.config_path.name
    if not path.is_relative_to(fork.repo.root):
        raise UsageError(f"A workflow can read only the fork's files. Move {path} into the fork.")
    name = path.relative_to(fork.repo.root).as_posix()
    text = re.sub(
        r"(?m)^( +)refs: \$.*\n", lambda m: f"{m[0]}{m[1]}config: {json.dumps(name)}\n", text
    )
    return text.replace("options=(--local", f"options=({shlex.quote(f'--config={name}')} --local")


def _installed_from() -> str | None:
    """Return `OWNER/NAME@COMMIT`, if pip installed syncer from a repository on GitHub."""
    origin = json.loads(distribution("upstream-syncer").read_text("direct_url.json") or "{}")
    url, commit = origin.get("url", ""), origin.get("vcs_info", {}).get("commit_id")
    repo = re.fullmatch(r"\w+://(?:[^/]+@)?github\.com/([\w.-]+/[\w.-]+?)(?:\.git)?/?", url)
    return f"{repo[1]}@{commit}" if repo and commit else None


def _with_least_access(text: str, config: Config) -> str:
    """Leave a workflow with just the permissions and the variables that this config needs."""
    remote = config.remote_tables.values()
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
