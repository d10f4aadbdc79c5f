"""Globs over upstream's paths, read as git reads a pathspec."""

import re
from collections.abc import Iterable
from fnmatch import translate


class Globs:
    """The paths that match any of some globs.

    `*` also matches `/`, a directory stands for all below it, and `**/` may be empty.
    """

    def __init__(self, globs: Iterable[str], prefix: str = "") -> None:
        self._patterns = {glob: _compile(glob, prefix) for glob in globs}
        self._matched: dict[str, bool] = {}

    def first_match(self, path: str) -> str | None:
        return next((glob for glob, found in self._patterns.items() if found.match(path)), None)

    def __contains__(self, path: str) -> bool:
        if path not in self._matched:
            self._matched[path] = self.first_match(path) is not None
        return self._matched[path]

    def others(self, paths: Iterable[str]) -> list[str]:
        """The paths that do not match."""
        return [path for path in paths if path not in self]


def pathspecs(glob: str, prefix: str) -> list[str]:
    """The plain wildcards that a glob stands for, which git reads as fnmatch does."""
    # Tab completion in the fork gives paths that start with the prefix.
    path = glob.removeprefix("./").strip("/").removeprefix(f"{prefix}/")
    path = "*" if path in (".", prefix) and glob else path
    forms = {path, path.removeprefix("**/").replace("/**/", "/")}
    return sorted(form + below for form in forms for below in ("", "/*"))


def _compile(glob: str, prefix: str) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, pathspecs(glob, prefix))))
