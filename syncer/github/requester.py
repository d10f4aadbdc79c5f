"""PyGithub's requester, made strict about which replies mean success.

PyGithub takes every status below 400 for success. That includes the 307 with which a renamed
repository answers a write, and a proxy's page of HTML. Importing this module imports PyGithub.
"""

import json
from typing import Any
from urllib.parse import urlsplit

from github.Requester import Requester

from syncer.github.errors import GitHubError

_MOST_REDIRECTS = 3
_MOVED = "GitHub redirected a request to where it cannot be followed. Check GITHUB_API_URL."


class StrictRequester(Requester):
    """Repeats a redirected request, and raises unless the reply is GitHub's answer to it."""

    def requestJson(
        self, verb: str, url: str, *arguments: Any, **options: Any
    ) -> tuple[int, dict[str, Any], str]:
        for _ in range(_MOST_REDIRECTS):
            try:
                status, headers, text = super().requestJson(verb, url, *arguments, **options)
            except RuntimeError:  # PyGithub's refusal of a 301 to another host, or to itself
                raise GitHubError(_MOVED, 301) from None
            location = headers.get("location", "")
            # The token goes with the request, so it must stay on this server.
            if status not in (307, 308) or urlsplit(location)[:2] != urlsplit(self.base_url)[:2]:
                break
            url = location
        if status >= 400:
            return status, headers, text if _is_json(text, dict) else "{}"
        is_download = verb == "GET" and status == 302 and url.endswith("/zip")
        if status >= 300 and not is_download:
            raise GitHubError(_MOVED, status)
        if not (is_download or status == 204 or (status != 202 and _is_json(text, dict, list))):
            raise GitHubError(
                f"GitHub's reply ({status}) does not say that the request was carried out. "
                "Check GITHUB_API_URL and any proxy, and try again."
            )
        return status, headers, text


def _is_json(text: str, *kinds: type) -> bool:
    try:
        return isinstance(json.loads(text), kinds)
    except ValueError:
        return False
