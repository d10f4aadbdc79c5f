"""REFs as people type and paste them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from syncer.errors import UsageError
from syncer.phrases import shortened

MAX_REFS = 2000

_SHA = r"[0-9a-f]{4,40}"
_REPO = r"(?P<repo>[\w.-]+/[\w.-]+)"
_SITE = rf"(?:https?://[^/]+|(?:www\.)?github\.com)/{_REPO}"
_TAIL = r"(?:\.patch|\.diff)?(?:[/?#].*)?"
_PULL_FORMS = (
    rf"{_REPO}?#(?P<number>\d{{1,9}})",
    r"(?P<number>[1-9]\d{0,5})",
    rf"{_SITE}/pull/(?P<number>\d{{1,9}}){_TAIL}",
)
# A link to one commit of a PR names that commit.
_COMMIT_FORMS = (
    rf"{_SITE}/(?:commit|pull/\d+/(?:commits|changes))/(?P<sha>{_SHA}){_TAIL}",
    rf"(?:{_REPO}@)?(?P<sha>{_SHA})",
)
# Narrower than git's rule: no name is read into a mistyped number, flag or URL.
_NAME = r"(?P<name>(?!\d+$|.*\.\.|.*//)\w[\w.+/-]{0,250}(?:\^|~\d{0,6}){0,50})"
_NAME_FORMS = (rf"{_SITE}/(?:releases/tag|tree)/{_NAME}", rf"(?!(?:www\.)?github\.com/){_NAME}")


@dataclass(frozen=True)
class PullRef:
    """A REF that names a PR."""

    number: int

    def __str__(self) -> str:
        return str(self.number)


@dataclass(frozen=True)
class CommitRef:
    """A REF that names a commit."""

    sha: str
    """Perhaps abbreviated. Seven or more decimal digits may also be a PR's number."""

    def __str__(self) -> str:
        return self.sha[:12]


@dataclass(frozen=True)
class NamedRef:
    """A tag or a branch of upstream's. It, or a SHA, may be followed by `^` or `~N`."""

    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class RangeRef:
    """Each end is a SHA, a tag or a branch, and may be followed by `^` or `~N`."""

    start: str
    end: str

    def __str__(self) -> str:
        return re.sub(r"([0-9a-f]{12})[0-9a-f]+", r"\1", f"{self.start}..{self.end}")


Ref = PullRef | CommitRef | NamedRef | RangeRef


def parse_refs(arguments: Iterable[str], repo: str) -> list[Ref]:
    words = [word for argument in arguments for word in re.split(r"[,\s]+", argument) if word]
    if not words:
        raise UsageError("Name at least one PR or commit. In a shell, #123 needs quotes.")
    if len(words) > MAX_REFS:
        raise UsageError(
            f"{len(words)} REFs are more than the limit of {MAX_REFS} in one call. "
            "Split them over several calls with the same --branch."
        )
    return list(dict.fromkeys(_parse(word, repo) for word in words))


def _parse(word: str, repo: str) -> Ref:
    for form in (_COMMIT_FORMS[0], *_PULL_FORMS, _COMMIT_FORMS[1], *_NAME_FORMS):
        if found := re.fullmatch(form, word, re.IGNORECASE | re.ASCII):
            parts = found.groupdict()
            if (parts.get("repo") or repo).lower() != repo.lower():
                raise UsageError(
                    f"{shortened(word)} belongs to {shortened(parts['repo'])}, but upstream is "
                    f"{repo}. Name a PR or commit of {repo}."
                )
            if "sha" in parts:
                return CommitRef(parts["sha"].lower())
            if "name" in parts:
                return NamedRef(parts["name"].rstrip("/"))
            if int(parts["number"]):
                return PullRef(int(parts["number"]))
    start, _, end = word.partition("..")
    if start and end and not end.startswith(".") and "://" not in word:
        return RangeRef(start, end)
    raise UsageError(
        f"'{shortened(word)}' is not a REF. Write a PR's number or URL, a commit's SHA or URL, "
        "a tag, a branch, or A..B."
    )
