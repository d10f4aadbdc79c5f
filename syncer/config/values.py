"""The config's values, in the forms that people type them in."""

import logging
import re
import warnings
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict

log = logging.getLogger(__name__)

SUPPORTED_GPUS = ("gfx908", "gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1100", "gfx1201")

_REPO = re.compile(
    r"(?:[a-z+]+://[^/]+/|[^/@]+@[^/:]+:|(?:www\.)?github\.com/)?"
    r"(?P<repo>\w[\w-]*/[\w.-]+?)(?:\.git)?/*",
    re.IGNORECASE | re.ASCII,
)


def repo_name(text: str) -> str:
    """`owner/name`, from that or from a repository's URL."""
    if found := _REPO.fullmatch(text.strip()):
        return found["repo"]
    raise ValueError("write it as owner/name, such as llvm/llvm-project (a path goes in `url`)")


def gpu_name(text: str) -> str:
    """`gfx950`, also from `GFX950` or `gfx950:sramecc+:xnack-`."""
    name = text.strip().lower().partition(":")[0].removeprefix("amdgcn-amd-amdhsa--")
    if not re.fullmatch(r"gfx[0-9]{1,2}[0-9a-f]{2}", name):
        raise ValueError(f"'{text}' is not a GPU name such as gfx950")
    return name


def group_name(text: str) -> str:
    """A group's name, in the form that it has in a branch's name."""
    if name := re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:60]:
        return name
    raise ValueError("write a name with letters or digits, such as gfx950")


def inner_path(text: str) -> str:
    """A path inside the fork, normalised."""
    parts = [part for part in text.split("/") if part not in ("", ".")]
    if ".." in parts or "\\" in text or not text.isprintable():
        raise ValueError("write a path inside the fork with `/`, such as external/llvm-project")
    return "/".join(parts)


def _branch_or_glob(text: str) -> str:
    _branch(re.sub(r"[*?]|\[[^\]]+\]", "x", text))
    return text


def _branch(text: str) -> str:
    if not text.isprintable() or not re.fullmatch(
        r"(?![-/])(?!.*\.\.)[^ ~^:?*\[\\]+(?<![./])", text
    ):
        raise ValueError("write a branch name, such as main")
    return text.removeprefix("refs/heads/")


def one_line(text: str) -> str:
    if not text.isprintable():
        raise ValueError("write it on one line, without control characters")
    return text


def _url(text: str) -> str:
    if not text or text.startswith("-") or not text.isprintable():
        raise ValueError("write a git URL or a path")
    return text


def whole_sha(text: str) -> str:
    if not re.fullmatch(r"[0-9a-fA-F]{40}", text):
        raise ValueError("write the whole SHA, of 40 digits")
    return text.lower()


def sha(text: str) -> str:
    if not re.fullmatch(r"[0-9a-fA-F]{7,40}", text):
        raise ValueError("write a commit's SHA, of 7 to 40 digits")
    return text.lower()


def regular_expression(text: object) -> object:
    """Text as a compiled pattern. Anything else is left for pydantic to refuse."""
    if not isinstance(text, str):
        return text
    try:
        with warnings.catch_warnings(record=True, action="always") as doubts:
            pattern = re.compile(text)
    except (re.error, OverflowError, RecursionError, ValueError) as error:
        reason = error if isinstance(error, re.error) else "it is too large"
        raise ValueError(f"it is not a regular expression ({reason})") from None
    if doubts:
        log.warning(
            "The config's pattern `%s` may not mean what it seems to (%s). Python has no "
            "classes such as [[:digit:]]: write [0-9], and a backslash before a plain [ or -.",
            text,
            str(doubts[0].message).lower(),
        )
    return pattern


def lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


Repo = Annotated[str, AfterValidator(repo_name)]
Branch = Annotated[str, AfterValidator(_branch)]
Branches = tuple[Annotated[str, AfterValidator(_branch_or_glob)], ...]
Url = Annotated[str, AfterValidator(_url)]
Gpu = Annotated[str, AfterValidator(gpu_name)]


class Table(BaseModel):
    """A table of the config: frozen, and with no unknown keys."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        str_strip_whitespace=True,
        coerce_numbers_to_str=True,
        defer_build=True,
    )
