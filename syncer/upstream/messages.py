"""What a commit message says about earlier commits. Whether it is true is for `chains` to judge."""

import re

from syncer.upstream.cues import Context, verb_for
from syncer.upstream.wording import (
    ANY_VERB,
    FOLLOWING,
    TAGS,
    ParsedMessage,
    Pointer,
    Verb,
    kind_and_rest,
    plain_title,
)

_CUT = re.compile(r"(?:…|\.\.\.)[\s\"]*(?:\(#\d+\))?$")
_BARE_NUMBER = re.compile(
    rf"(^{TAGS}port (?=\d+(?: \(#\d+\))?$)|\b(?:port|after|revert|reland) (?=\d{{5,6}}\b))",
    re.IGNORECASE,
)
_OWN_NUMBER = re.compile(r"\s*\(#\d+\)\s*$")
_FOOTNOTE = re.compile(r"^\[+\^?(\d{1,2})\]+:? +(\S+) *$", re.MULTILINE)
_TARGET = re.compile(
    r"https?://[^/\s]+/(?P<site>[\w.-]+/[\w.-]+)/"
    r"(?:pull/(?P<pull>\d{1,9})|commit/(?P<commit>[0-9a-f]{7,40}))[^\s),]*(?<!\.)"
    r"|https?://\S+"
    r"|(?<![\w&])(?<!\D/)"
    r"(?:(?:PR|pr) ?#?|GH-|(?P<repo>[\w.-]+(?:/[\w.-]+)?)?#)(?P<number>\d{1,9})\b"
    r"(?! +0x)"  # a frame of a stack trace
    r"|(?<![\w/#-])(?:[\w.-]+/[\w.-]+@|#)?(?P<sha>[0-9a-f]{7,40})(?![\w-])"
)
_COMMENT = re.compile(r"#(?:issuecomment|discussion_r|pullrequestreview|commitcomment|r\d)")
_DECLARES_REVERT = re.compile(
    r"(?:^|\. +)This (?:\w+ ){0,2}reverts (?!commit r\d)", re.IGNORECASE | re.MULTILINE
)
# Beside one of these, a bare mention is worth comparing by content.
_TAKES_OUT = re.compile(
    r"\b(?:remov\w+|drop\w*|broke\w*|tak\w+ \w+ out|(?:switch|go|chang|mov)\w* back)\b",
    re.IGNORECASE,
)
_TITLE_BETWEEN = r"""\]?\s*(?:\(?"[^\n]*"\)?|\([^)]*\))?"""
_LIST_GOES_ON = re.compile(
    rf"{_TITLE_BETWEEN}[\s,;&*/)-]*(?:and\s+)?(?:commit\s+|PR\s+)?[(\[]?", re.IGNORECASE
)
_AND_ITS_FIX = re.compile(
    rf"{_TITLE_BETWEEN}[\s,)]*(?:and|as well as|along with|together with|plus)\s+(?:also\s+)?"
    r"(?:(?:the|its|their|an?|my|two|all)\s+(?:[\w-]+\s+){0,3}?|(?:subsequent|related)\s+)?"
    r"(?:follow[- ]?(?:up|on)s?|dependents?|(?<!and )fix(?:es|-?ups?)?|commits?|changes?|patch\w*)"
    r"(?:\s+(?:fix\w*|commits?|changes?|patch\w*|PRs?|in|from))*[\s:(\[]*",
    re.IGNORECASE,
)
_ITEM = re.compile(r"\s*(?:[-*+]|\d{1,2}[.)])?\s*(?:commit |PR )?\[?", re.IGNORECASE)
_BULLET = re.compile(r"\s*(?:[-*+]|\d{1,2}[.)])\s")
_NEW_SENTENCE = re.compile(r"\n\s*(?:(?=[A-Z])(?!PR\b)|#+ .*\n\s*|[-*] )|\n\s*\n")
# What a PR's template leaves in a message.
_HTML_COMMENT = re.compile(r"<!--.{0,2000}?-->", re.DOTALL)
_CODE_BLOCK = re.compile(r"```.*?(?:```|\Z)", re.DOTALL)
_OPENING_CHARACTERS = 1000
_LOOK_BACK, _LOOK_AHEAD = 160, 300
_LONGEST_MESSAGE = 50_000


def read(message: str, repo: str) -> ParsedMessage:
    """What a message says. The number of the commit's own PR is no pointer, unless it is copied."""
    subject, body = _subject_and_body(message)
    kind, quoted = kind_and_rest(subject)
    title = plain_title(_CUT.sub("", quoted)) + ("…" if _CUT.search(quoted) else "")
    # "Revert llvm-project #1" names upstream, like "llvm-project#1".
    body = body.replace(f"{repo.partition('/')[2]} #", "#")
    headline = _BARE_NUMBER.sub(r"\1#", subject if kind else _OWN_NUMBER.sub("", subject))
    # The subject that a revert quotes tells of another commit's defect.
    about = "" if kind in ("revert", "reland", "partial") else subject
    in_subject = _pointers(headline, about, repo, is_subject=True)
    pointers = tuple(dict.fromkeys([*in_subject, *_pointers(body, about, repo, is_subject=False)]))
    verbs = {pointer.verb for pointer in pointers}
    if kind == "hint" and any(v == "reverts" and "#" not in name[1:] for v, name in in_subject):
        kind, title = "revert", ""
    if kind == "revert" and "partly reverts" in verbs and "reverts" not in verbs:
        kind = "partial"
    surely_ours = {verb for verb, target in pointers if "#" not in target[1:]}
    if not (kind or surely_ours - {"mentions", *FOLLOWING}) and _DECLARES_REVERT.search(body):
        kind = "hint"
    may_undo = bool(kind or verbs & {"reverts", "relands"}) or bool(
        pointers and (ANY_VERB.search(body) or _TAKES_OUT.search(message))
    )
    return ParsedMessage(kind, title if kind not in ("", "hint") else "", pointers, may_undo)


def _subject_and_body(message: str) -> tuple[str, str]:
    """A message's two parts, with a cut subject made whole and each footnote put in its place."""
    subject, _, body = message[:_LONGEST_MESSAGE].replace("\r", "").strip().partition("\n")
    body = _HTML_COMMENT.sub("", body).strip()
    if (cut := _CUT.search(subject)) and body.startswith(("…", "...")):
        # GitHub moves the end of a long subject into the body.
        rest, _, body = body.lstrip("….").partition("\n")
        subject = subject[: cut.start()] + rest
    for note in _FOOTNOTE.finditer(body):
        without = body.replace(note[0], "")
        if mark := re.search(rf"\[+\^?{note[1]}\]+", without):
            body = without[: mark.start()] + note[2] + without[mark.end() :]
    return subject, body


def _pointers(text: str, subject: str, repo: str, is_subject: bool) -> list[Pointer]:
    pointers: list[Pointer] = []
    verb: Verb = "mentions"
    heading: Verb | None = None
    end, end_of_opening = 0, _end_of_opening(text)
    for found in _TARGET.finditer(text):
        if not found.lastgroup:
            continue  # a link to a bot or an issue, which is just a word of its sentence
        between = text[end : found.start()]
        context = Context(
            ("_ " if end else "") + _as_sentences(between)[-_LOOK_BACK:] + " ",
            _as_sentences(text[found.end() : found.end() + _LOOK_AHEAD]),
            subject,
            is_subject,
            is_comment=bool(_COMMENT.search(found[0])),
            is_background=found.start() > end_of_opening,
        )
        if "\n" in between:
            heading = _list_heading(between, heading, context)
        if heading and "\n" in between:
            verb = heading
        elif heading and not _LIST_GOES_ON.fullmatch(between):
            # Whatever else an item's line names, it names in the title that it quotes.
            verb = "mentions"
        elif not (end and _goes_on(between, verb)):
            verb = verb_for(context)
        end = found.end()
        if target := _target(found, repo):
            pointers.append(Pointer(verb, target))
    return pointers


def _end_of_opening(text: str) -> int:
    """The offset by which a message has given its reason. Pasted logs and code do not count."""
    end = _OPENING_CHARACTERS
    for block in _CODE_BLOCK.finditer(text):
        if block.start() < end:
            end += len(block[0])
    return end


def _list_heading(between: str, current: Verb | None, context: Context) -> Verb | None:
    """The verb of the list that the next pointer is an item of, given the lines that lead to it."""
    *lines, last = between.split("\n")
    if not (_ITEM.fullmatch(last) or (_BULLET.match(last) and last.endswith("("))):
        return None
    while len(lines) > 1 and (not lines[-1].strip() or _BULLET.match(lines[-1])):
        lines.pop()
    if lines[-1].rstrip().endswith(":"):
        words = _as_sentences("\n".join(lines))[-_LOOK_BACK:]
        return verb_for(context._replace(before=f"{words} ", after=""))
    # A blank line ends a list that has no bullets.
    is_next = len(lines) == 1 and ("\n\n" not in between or _BULLET.match(last))
    return current if is_next else None


def _goes_on(between: str, verb: Verb) -> bool:
    """Whether these words join two pointers under one verb."""
    if "\n\n" in between:
        return False
    takes_fixes = verb in ("reverts", "relands") and _AND_ITS_FIX.fullmatch(between)
    return bool(takes_fixes or _LIST_GOES_ON.fullmatch(between))


def _as_sentences(text: str) -> str:
    """Text on one line. A capital, a bullet or a heading opens a sentence, whatever came before."""
    words = re.sub(r"https?://\S*[^\s.,)]", "url", text)
    return " ".join(_NEW_SENTENCE.sub(". ", words).split())


def _target(found: re.Match[str], repo: str) -> str | None:
    """A SHA means the same in any repository, and a PR number does not."""
    if sha := found["commit"] or found["sha"]:
        return sha
    number, named = found["pull"] or found["number"], found["site"] or found["repo"] or repo
    if not number:
        return None
    if named.lower() in (repo.lower(), *repo.lower().split("/")):
        return f"#{int(number)}"
    owner, _, name = named.lower().partition("/")
    return f"{owner}#{int(number)}" if name == repo.lower().partition("/")[2] else None
