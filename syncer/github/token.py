"""Where the GitHub token comes from."""

import os

from syncer.process import GITHUB_TOKENS


def token() -> str | None:
    return next(filter(None, (os.environ.get(name, "").strip() for name in GITHUB_TOKENS)), None)
