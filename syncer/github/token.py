"""Where the GitHub token comes from: the environment, or else the GitHub CLI's login."""

import os
import shutil
import subprocess
from functools import cache
from urllib.parse import urlsplit

from syncer.process import GITHUB_TOKENS

_GH_SECONDS = 10


def api_address() -> str:
    return os.environ.get("GITHUB_API_URL", "").rstrip("/") or "https://api.github.com"


def token() -> str | None:
    """The token for the API's server. A variable that is set but empty means "use none"."""
    given = [os.environ[name].strip() for name in GITHUB_TOKENS if name in os.environ]
    if given:
        return next(filter(None, given), None)
    gh = shutil.which("gh")
    return _login_token(gh, api_address()) if gh else None


@cache
def _login_token(gh: str, address: str) -> str | None:
    try:
        # Naming the host keeps github.com's token from going to another server.
        host = urlsplit(address).netloc.removeprefix("api.")
        if not host:
            return None
        asked = subprocess.run(
            [gh, "auth", "token", f"--hostname={host}"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GH_SECONDS,
            check=True,
        )
    except (OSError, ValueError, subprocess.SubprocessError):
        return None
    return asked.stdout.decode(errors="replace").strip() or None
