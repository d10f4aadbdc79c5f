"""The user's settings that decide a cherry-pick's result, for merges in a scratch repository."""

import re
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path

from syncer.git.command import git_version

_AS_THEY_ARE = ("merge.", "diff.renames", "diff.renamelimit")
_FOR_RENORMALIZING = ("filter.", "core.autocrlf", "core.eol")
_ALGORITHM = "diff.algorithm"
_FIRST_TO_OBEY_ALGORITHM = (2, 47)

_QUOTED_OR_PLACEHOLDER = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.|%.""", re.DOTALL)
# How to expand the variable inside each kind of quotes.
_SCRATCH = {"'": "'\"$syncer_scratch\"'", '"': "${syncer_scratch}", "%": '"$syncer_scratch"'}


def merge_settings(settings: Mapping[str, str], checkout: Path) -> list[str]:
    """What a cherry-pick in `checkout` would obey, in a form that works from another directory."""
    kept = _AS_THEY_ARE + (_FOR_RENORMALIZING if "merge.renormalize" in settings else ())
    found = []
    for key, value in settings.items():
        if key.startswith("merge.") and key.endswith(".driver"):
            found.append(f"{key}={_run_in(checkout, value)}")
        elif key == "core.attributesfile" and value:
            found.append(f"{key}={value if value.startswith('~') else checkout / value}")
        elif key.startswith(kept) or (
            key == _ALGORITHM and git_version() >= _FIRST_TO_OBEY_ALGORITHM
        ):
            found.append(f"{key}={value}")
    return found


def merge_tree_options(settings: Iterable[str]) -> list[str]:
    """The options for those of `merge_settings` that `merge-tree`, being plumbing, ignores."""
    pairs = (setting.partition("=") for setting in settings)
    return [f"-Xdiff-algorithm={value}" for key, _, value in pairs if key == _ALGORITHM]


def _run_in(checkout: Path, driver: str) -> str:
    """A merge driver that runs in the checkout, on the three files that git made in the scratch."""

    def with_whole_paths(part: re.Match[str]) -> str:
        scratch = _SCRATCH.get(part[0][0])
        return re.sub(
            r"%.", lambda p: f"{scratch}/{p[0]}" if scratch and p[0][1] in "OAB" else p[0], part[0]
        )

    directory = shlex.quote(str(checkout)).replace("%", "%%")
    return (
        f"syncer_scratch=$PWD; cd {directory} || exit; "
        "unset GIT_DIR GIT_WORK_TREE GIT_CONFIG_PARAMETERS GIT_LITERAL_PATHSPECS; "
        + _QUOTED_OR_PLACEHOLDER.sub(with_whole_paths, driver)
    )
