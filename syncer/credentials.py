"""Keeping credentials from the programs that syncer runs, and out of what it prints or stores."""

import os
import re
from collections.abc import Callable, Mapping

GITHUB_TOKENS = ("GITHUB_TOKEN", "GH_TOKEN")
JENKINS_TOKEN = "JENKINS_TOKEN"

_SECRET_VARIABLES = (
    *GITHUB_TOKENS,
    JENKINS_TOKEN,
    "GH_ENTERPRISE_TOKEN",
    "GITHUB_ENTERPRISE_TOKEN",
    "ACTIONS_RUNTIME_TOKEN",
    "ACTIONS_ID_TOKEN_REQUEST_TOKEN",
)
# A shorter value is no real token, and would match ordinary words and variables such as PATH.
_SHORTEST_TOKEN = 7
# git prints both: a URL after `insteadOf`, and the header that actions/checkout configures.
_USER_IN_URL = re.compile(r'://[^/\s"]+@')
_AUTHORIZATION = re.compile(r"(?i)(authorization: (?:basic|bearer|token) )[\w+/=.-]+")
_HIDDEN = "***"
_LONGEST_HELD_LINE = 1 << 16


def without_credentials(text: str) -> str:
    """The text without the user and password of any URL, and with every known token hidden."""
    if not text:
        return text
    text = _AUTHORIZATION.sub(rf"\1{_HIDDEN}", _USER_IN_URL.sub("://", text))
    for token in _tokens(os.environ):
        text = text.replace(token, _HIDDEN)
    return text


def without_secrets(env: Mapping[str, str]) -> dict[str, str]:
    """An environment without the tokens, or any variable that repeats one, as an Action's do."""
    tokens = _tokens(env)
    return {
        name: value
        for name, value in env.items()
        if name not in _SECRET_VARIABLES and not any(token in value for token in tokens)
    }


class CredentialFilter:
    """Passes a program's output on in whole lines, so that no credential slips by in two parts."""

    def __init__(self, reader: Callable[[bytes], object]) -> None:
        self._reader, self._held = reader, b""

    def feed(self, chunk: bytes) -> None:
        self._held += chunk
        end = max(self._held.rfind(b"\n"), self._held.rfind(b"\r")) + 1
        self._pass_on(len(self._held) if len(self._held) - end > _LONGEST_HELD_LINE else end)

    def flush(self) -> None:
        self._pass_on(len(self._held))

    def _pass_on(self, size: int) -> None:
        whole, self._held = self._held[:size], self._held[size:]
        if whole:
            self._reader(os.fsencode(without_credentials(os.fsdecode(whole))))


def _tokens(env: Mapping[str, str]) -> list[str]:
    values = (env.get(name, "").strip() for name in _SECRET_VARIABLES)
    return [value for value in values if len(value) >= _SHORTEST_TOKEN]
