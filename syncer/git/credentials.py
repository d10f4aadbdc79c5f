"""Letting git use the GitHub token, which stays in the environment and nowhere else."""

import os
from collections.abc import Iterable

from syncer.process import GITHUB_TOKENS

_HELPER = (
    '!f() { test "$1" != get || '
    'printf "username=x-access-token\\npassword=%s\\n" "${GITHUB_TOKEN:-$GH_TOKEN}"; }; f'
)


def has_token() -> bool:
    return any(os.environ.get(name, "").strip() for name in GITHUB_TOKENS)


def token_environment(settings: Iterable[str]) -> dict[str, str]:
    """A person's own credential helper comes first. In a workflow, the token that we were given."""
    server = os.environ.get("GITHUB_SERVER_URL", "").rstrip("/") or "https://github.com"
    added = [(f"credential.{server}.helper", _HELPER)]
    if os.environ.get("GITHUB_ACTIONS") == "true":
        # An empty value drops the earlier ones, such as the token that actions/checkout left.
        added = [(f"http.{server}/.extraheader", ""), (f"credential.{server}.helper", ""), *added]
    elif any(key.startswith("credential.") and key.endswith(".helper") for key in settings):
        return {}
    first = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    env = {"GIT_CONFIG_COUNT": str(first + len(added))}
    for index, (key, value) in enumerate(added, first):
        env |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    return env
