"""What a commit message says about earlier commits. Whether it is true is for `chains` to judge."""

import re
import string
from collections.abc import Iterable
from functools import cache
from typing import Literal, NamedTuple

VERSION = 1
"""Readings are cached, so a change to the rules below needs a new number."""

KEYWORDS = (
    "re-?(vert|land|appl|commit|submit|introduc|do)|restor|original|back|undo|follow|fix"
    "|after|broke|caused|introduced|regress|port |post-?commit|review|unbreak|repair|amend"
)
"""A message without one of these says nothing, which lets git pass over most of them."""

Verb = Literal["reverts", "relands", "partly reverts", "follows", "mentions"]
SubjectKind = Literal["revert", "reland", "partial", "hint", ""]
"""A `hint` has such a verb, but not at its head: "Fix it without reverting", or "X; revert Y"."""


class Pointer(NamedTuple):
    verb: Verb
    target: str
    """A SHA, perhaps short, or `#N`."""


class ParsedMessage(NamedTuple):
    subject_kind: SubjectKind
    """What the subject says that the commit is, once nested reverts have cancelled out."""
    title: str
    """The subject that it quotes, as `plain_title` gives it. A final `…` means that it was cut."""
    pointers: tuple[Pointer, ...]


_UNDO = r"(?:revert(?:s|ed|ing)?|back(?:s|ed|ing)? ?out|undo(?:es)?|roll(?:s|ed|ing)? ?back)"
_REDO = (
    r"(?:re-?(?:land|commit|submit)(?:s|t?ed|t?ing)?|re-?appl(?:y|ies|ied|ying)|redo"
    r"|un-?revert(?:s|ed|ing)?|restor(?:es?|ed|ing)|re-?introduc(?:es?|ing)|(?:add|bring)s? back)"
)
_TAGS = r"(?:\[[^\]]*\]\s*|[\w/.-]+:\s+)*"
_LEAD = re.compile(
    rf"""[\s"'“`]*{_TAGS}(?P<part>partial(?:ly)?\s+|partly\s+)?(?:\w+ly\s+)?"""
    rf"(?:(?P<undo>{_UNDO})|{_REDO})\b(?P<of>\s+(?:parts?|some|half|most|one)\s+of)?[\s:]*",
    re.IGNORECASE,
)
_ANY_VERB = re.compile(rf"\b(?:{_UNDO}|{_REDO})\b", re.IGNORECASE)
_ANY_UNDO = re.compile(rf"\b{_UNDO}\b", re.IGNORECASE)
# Apart, each begins with plain text, which makes the search many times quicker.
_ANY_NUMBER = [re.compile(rf"{sign}(\d{{1,9}})\b") for sign in ("#", "/pull/", r"PR(?<!\wPR) ?")]
_ANY_SHA = re.compile(r"[0-9a-f](?<!\w.)[0-9a-f]{6,39}\b")
_OWN_TAGS = re.compile(r"\n[ \"'“`]*(?:\[[^\]\n]*\] *)+")
_PUNCTUATION = dict.fromkeys(map(ord, string.punctuation + "“”…"), " ")
_NUMBER = re.compile(r"\(#\d+\)")
_CUT = re.compile(r"(?:…|\.\.\.)[\s\"]*(?:\(#\d+\))?$")
_TARGET = re.compile(
    r"https?://[^/\s]+/(?P<site>[\w.-]+/[\w.-]+)/"
    r"(?:pull/(?P<pull>\d{1,9})|commit/(?P<commit>[0-9a-f]{7,40}))[^\s),]*(?<!\.)"
    r"|https?://\S+"
    r"|(?<![\w/&])(?P<repo>[\w.-]+/[\w.-]+)?(?:#|PR ?#?(?=\d))(?P<number>\d{1,9})\b"
    r"|(?<![\w/#-])(?:(?P<home>[\w.-]+/[\w.-]+)@)?(?P<sha>[0-9a-f]{7,40})(?![\w-])"
)

# Each is matched against the end of the words that come before a pointer.
_NOUN = (
    r"(?:\W*\b(?:the|my|this|c\w?m+\w?i?t+s?|prs?|pull|requests?|changes?|patch(?:es)?|in|of|from)"
    r"\b){0,4}\W*$"
)
_SOME = r"(?:parts?|some|half|most|portions?|one|a \w+) (?:of|from)"
# Only a sentence that opens with the verb declares anything. "No need to revert #1" does not.
_OPENING = (
    rf"(?:^|[.;:*,] |\b(?:so|and|also) ){_TAGS}"
    r"(?:(?:this|it)(?: is an?| commit| patch| change| pr)? )?(?:(?:also|just|now|temporarily) )?"
)
_FAULT = r"(?:bug|crash|regression|failure|issue|problem|warning|error|leak|typo|breakage|it|this)"
_CUES: tuple[tuple[Verb, str], ...] = (
    ("mentions", r"\brev\w+ed\s+(?:in|by|with|as)"),
    (
        "mentions",
        r"\b(?:not an?|same \w+ as|as (?:was |is )?done|similar(?:ly)? to|like)\b[^.]{0,20}",
    ),
    ("partly reverts", rf"\bpart(?:ial|ially|ly)\s+{_UNDO}"),
    ("partly reverts", rf"\b{_UNDO}\s+(?:{_SOME}|.{{0,40}}\b(?:part|portion|half)s? of)"),
    (
        "relands",
        rf"{_OPENING}(?:{_REDO}|original(?:ly landed| commit| pr| patch| change)(?: was)?)",
    ),
    ("reverts", rf"{_OPENING}{_UNDO}"),
    (
        "follows",
        r"\b(?:follow(?:s|ing)?[- ]?(?:up|on)s?|\w*fix-?ups?)(?: \w+)??(?: (?:to|for|on|after))?",
    ),
    ("follows", rf"\b(?:fix(?:es|ed)?|follows|amends?)|{_OPENING}port"),
    ("follows", r"\b(?:broken?|regress\w+)\s+(?:by|in|from|after|with|since)"),
    ("follows", rf"\b{_FAULT}s?\b[^.]{{0,30}}\b(?:caused|introduced)\s+(?:by|in|with)"),
    ("follows", r"\b(?:post-?commit|review)(?: \w+){0,2} (?:on|for|from|to)"),
    (
        "follows",
        r"\b(?:(?:build|hot)?fix\w*|unbreak|repair|update|adapt|adjust|regenerate)\b"
        r"(?:[^.]|\.\S){0,80}\b(?:after|following|for|from|in)",
    ),
)
# Beside one of these, a bare mention is worth comparing by content.
_TAKES_OUT = re.compile(r"\b(?:remov\w+|drop\w*|broke\w*|tak\w+ \w+ out)\b", re.IGNORECASE)
_LIST_GOES_ON = re.compile(
    r"""\s*(?:\(?"[^"]*"\)?|\([^)]*\))?[\s,;&*)-]*(?:and\s+)?(?:commit\s+|PR\s+)?\(?""",
    re.IGNORECASE,
)
_LOOK_BACK = 120


def plain_title(subject: str) -> str:
    """A subject without what differs between its copies: tags, PR numbers, quotes and case."""
    return plain_titles([subject])[0]


def plain_titles(subjects: Iterable[str]) -> list[str]:
    """The same for a whole history, which is several times quicker as one text."""
    text = _NUMBER.sub("", _OWN_TAGS.sub("\n", "\n" + "\n".join(subjects))).casefold()
    return [" ".join(title.split()) for title in text.translate(_PUNCTUATION).split("\n")[1:]]


def subject_kind(subject: str) -> SubjectKind:
    """What a subject says that its commit is."""
    return _subject_kind(subject)[0]


def is_revert_or_reland(subject: str) -> bool:
    return _LEAD.match(subject) is not None


def says_revert(message: str) -> bool:
    """Whether a message speaks of reverting anywhere, in any of the usual words."""
    return _ANY_UNDO.search(message) is not None


def title_of(subject: str) -> str:
    """The plain title of a change, which its reverts and relands share."""
    return plain_title(_subject_kind(subject)[1] if is_revert_or_reland(subject) else subject)


def numbers_and_shas(message: str) -> tuple[set[int], set[str]]:
    """All that a message may mean for a PR number or a SHA, of whatever repository."""
    numbers = {int(number) for form in _ANY_NUMBER for number in form.findall(message)}
    return numbers, set(_ANY_SHA.findall(message))


def read(message: str, repo: str) -> ParsedMessage:
    subject, _, body = message.replace("\r", "").strip().partition("\n")
    body = body.strip()
    if (cut := _CUT.search(subject)) and body.startswith(("…", "...")):
        # GitHub moves the end of a long subject into the body.
        rest, _, body = body.lstrip("….").partition("\n")
        subject = subject[: cut.start()] + rest
    kind, quoted = _subject_kind(subject)
    title = plain_title(_CUT.sub("", quoted)) + ("…" if _CUT.search(quoted) else "")
    pointers = dict.fromkeys([*_pointers(subject, repo), *_pointers(body, repo)])
    if kind == "revert" and any(pointer.verb == "partly reverts" for pointer in pointers):
        kind = "revert" if any(p.verb == "reverts" for p in pointers) else "partial"
    if not kind and not any(p.verb in ("reverts", "relands") for p in pointers):
        speaks_of_it = _ANY_VERB.search(body) or _TAKES_OUT.search(message)
        pointers = {p: None for p in pointers if p.verb != "mentions" or speaks_of_it}
    return ParsedMessage(kind, title if kind not in ("", "hint") else "", tuple(pointers))


def _subject_kind(subject: str) -> tuple[SubjectKind, str]:
    """A subject's kind, and the rest of it."""
    undone, rest, partial = False, subject, False
    while lead := _LEAD.match(rest):
        partial |= rest is subject and bool(lead["undo"] and (lead["part"] or lead["of"]))
        undone ^= bool(lead["undo"])
        rest = rest[lead.end() :]
    if rest is subject:
        return "hint" if _ANY_VERB.search(subject) else "", subject
    if quoted := re.match(r'"(.+)"', rest):
        rest = quoted[1]
    return ("partial" if partial else "revert" if undone else "reland"), rest


def _pointers(text: str, repo: str) -> list[Pointer]:
    pointers: list[Pointer] = []
    verb: Verb = "mentions"
    end = 0
    for found in _TARGET.finditer(text):
        before = text[end : found.start()]
        if not (end and "\n\n" not in before and _LIST_GOES_ON.fullmatch(before)):
            # A capital after a line break opens a sentence, whatever ended the line.
            sentences = re.sub(r"\n\s*(?=[A-Z])", ". ", before)
            words = "_ " * bool(end) + " ".join(sentences.split())[-_LOOK_BACK:] + " "
            verb = next((name for name, cue in _cue_patterns() if cue.search(words)), "mentions")
        end = found.end()
        number, sha = found["pull"] or found["number"], found["commit"] or found["sha"]
        # A SHA means the same in any repository, and a PR number does not.
        if sha:
            pointers.append(Pointer(verb, sha))
        elif number and (found["site"] or found["repo"] or repo).lower() == repo.lower():
            pointers.append(Pointer(verb, f"#{int(number)}"))
    return pointers


@cache
def _cue_patterns() -> list[tuple[Verb, re.Pattern[str]]]:
    return [(verb, re.compile(f"(?:{cue}){_NOUN}", re.IGNORECASE)) for verb, cue in _CUES]
