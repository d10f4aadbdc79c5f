"""The words of reverts and relands, and what a subject says that its commit is."""

import re
import string
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal, NamedTuple

from syncer.git.objects import Commit

Verb = Literal[
    "reverts", "may revert", "relands", "partly reverts", "follows", "may follow", "mentions"
]
"""`may revert` is said in passing, or of something in the commit. `may follow` is no more than a
name near talk of a defect. Content must bear both out."""
FOLLOWING: tuple[Verb, ...] = ("follows", "may follow")

UNDO = (
    r"(?:revert(?:s|ed|ing)?|reversion(?= of)|back(?:s|ed|ing)? ?out|undo(?:es)?"
    r"|roll(?:s|ed|ing)? ?back)"
)
REDO = (
    r"(?:re-?(?:land|commit|submit)(?:s|t?ed|t?ing)?|re-?appl(?:y|ies|ied|ying|ication)|redo"
    r"|re-?submission|un-?revert(?:s|ed|ing)?|restor(?:es?|ed|ing)|re-?introduc(?:es?|ing)|re-add"
    r"|(?:add|bring)s? back|roll(?:s|ing)?[- ]?forward)"
)
PARTLY = r"(?:part?ial(?:l?y)?|partly)"
ANOTHER_TRY = (
    r"(?:(?:second|third|2nd|3rd|another|new) (?:attempt|try)|(?:take|attempt|try) (?:[2-9]|two))"
)
TAGS = r"(?:\[[^\]]*\]\s*|[\w/.-]+:\s+)*"

SHORTEST_SHA = 7

SubjectKind = Literal["revert", "reland", "partial", "hint", ""]
"""A `hint` has such a verb, but not at its head: "Fix it without reverting". So has a commit whose
body says that it reverts something, and does not say what. In a whole message, a subject with a
clause that reverts a named commit is a `revert`: "Mend the bots; revert #1"."""


class Pointer(NamedTuple):
    """A SHA or PR number in a message, and what the message says of it."""

    verb: Verb
    target: str
    """A SHA, perhaps short, or `#N`. `OWNER#N` is a PR of another owner's repository of the same
    name, which is a fork or else upstream before it moved."""


class ParsedMessage(NamedTuple):
    """What one commit message claims about earlier commits."""

    subject_kind: SubjectKind
    """What the subject says that the commit is, once nested reverts have cancelled out."""
    title: str
    """The subject that it quotes, as `plain_title` gives it. A final `…` means that it was cut."""
    pointers: tuple[Pointer, ...]
    may_undo: bool
    """Whether its words make it worth comparing by content with all that it names."""


_LEAD = re.compile(
    rf"""[\s"'“`]*{TAGS}(?P<part>{PARTLY}\s+)?(?:\w+ly\s+)?"""
    rf"(?:(?P<undo>{UNDO})|{REDO})\b(?P<of>\s+(?:parts?|some|half|most|one)\s+of)?[\s:]*",
    re.IGNORECASE,
)
ANY_VERB = re.compile(rf"\b(?:{UNDO}|{REDO})\b", re.IGNORECASE)
_ANY_UNDO = re.compile(rf"\b{UNDO}\b", re.IGNORECASE)
_REPAIR = re.compile(r"\b(?:(?:bug|build|hot)?fix(?:e[sd]|ing|up)?|unbreak|repair|correct)\b")
_STARTS_OF_UNDO = list(map(re.compile, ("rever", "back", "undo", "roll")))
# Apart, each begins with plain text, which makes the search many times quicker.
_ANY_NUMBER = [re.compile(rf"{sign}(\d{{1,9}})\b") for sign in ("#", "/pull/", r"PR(?<!\wPR) ?")]
_ANY_SHA = re.compile(r"[0-9a-f](?<!\w.)[0-9a-f]{6,39}\b")
_OWN_TAGS = re.compile(r"\n[ \"'“`]*(?:\[[^\]\n]*\] *)+")
_PUNCTUATION = dict.fromkeys(map(ord, string.punctuation + "“”…"), " ")
_NUMBER = re.compile(r"\(#\d+\)")
_RELAND_TAG = re.compile(rf"(?:\[[^\]]*\]\s*)*?\[{REDO}\]", re.IGNORECASE)
_RELAND_SUFFIX = re.compile(
    rf"(?: ?[(\[]|, | - )(?:{ANOTHER_TRY}|re-?land(?:ed)?|re-?apply)[)\].]*(?= \(#\d+\)$|$)",
    re.IGNORECASE,
)
# In "Reland: Title #1" the number is no part of the title. In "Fix it after #1" it is.
_LOOSE_NUMBER = re.compile(r"(?<!after)(?<! in)(?<!for)(?<!from)(?<! of)(?<! by)(?<! to) #\d+\b")


def plain_title(subject: str) -> str:
    """A subject without what differs between its copies: tags, PR numbers, quotes and case."""
    return plain_titles([subject])[0]


def plain_titles(subjects: Iterable[str]) -> list[str]:
    """The plain title of each subject. A whole history is several times quicker as one text."""
    text = _NUMBER.sub("", _OWN_TAGS.sub("\n", "\n" + "\n".join(subjects))).casefold()
    return [" ".join(title.split()) for title in text.translate(_PUNCTUATION).split("\n")[1:]]


def subject_kind(subject: str) -> SubjectKind:
    """What a subject says that its commit is."""
    return kind_and_rest(subject)[0]


def is_revert_or_reland(subject: str) -> bool:
    return _LEAD.match(subject) is not None


@lru_cache(1 << 12)
def says_revert(message: str) -> bool:
    """Whether a message speaks of reverting anywhere, in any of the usual words."""
    # A pattern that starts with plain letters is found several times quicker.
    text = message.lower()
    starts = (found.start() for form in _STARTS_OF_UNDO for found in form.finditer(text))
    return any(_ANY_UNDO.match(text, start) for start in starts)


def says_fix(subject: str) -> bool:
    """Whether a subject says that its commit repairs something."""
    return _REPAIR.search(subject.lower()) is not None


def title_of(subject: str) -> str:
    """The plain title of a change, which its reverts and relands share."""
    return plain_title(kind_and_rest(subject)[1] if is_revert_or_reland(subject) else subject)


def names_in(commit: Commit) -> set[str]:
    """All that a message may mean for another commit's name, in whatever repository.

    A name is a PR as `#N`, the start of a SHA, or a plain title after a space.
    """
    numbers = (f"#{int(number)}" for form in _ANY_NUMBER for number in form.findall(commit.message))
    shas = (sha[:SHORTEST_SHA] for sha in _ANY_SHA.findall(commit.message))
    return {f" {title_of(commit.subject)}", *numbers, *shas} - {" "}


def kind_and_rest(subject: str) -> tuple[SubjectKind, str]:
    """A subject's kind, and the rest of it."""
    undone, rest, partial = False, subject, False
    while lead := _LEAD.match(rest):
        partial |= rest is subject and bool(lead["undo"] and (lead["part"] or lead["of"]))
        undone ^= bool(lead["undo"])
        rest = rest[lead.end() :]
    if rest is subject:
        if _RELAND_TAG.match(subject) or _RELAND_SUFFIX.search(subject):
            return "reland", _RELAND_SUFFIX.sub("", subject)
        return "hint" if ANY_VERB.search(subject) else "", subject
    quoted = re.match(r'"(.+)"', rest)
    rest = quoted[1] if quoted else _LOOSE_NUMBER.sub("", rest)
    return ("partial" if partial else "revert" if undone else "reland"), rest
