"""What a commit message says about earlier commits, read from the words around each SHA or number.

Whether it is true is for `chains` to judge, by content.
"""

import re
from functools import cache
from typing import NamedTuple

from syncer.upstream.wording import (
    ANOTHER_TRY,
    ANY_VERB,
    FOLLOWING,
    PARTLY,
    REDO,
    TAGS,
    UNDO,
    ParsedMessage,
    Pointer,
    Verb,
    kind_and_rest,
    plain_title,
)


class Context(NamedTuple):
    """The text around a SHA or a number."""

    before: str
    """Back to the previous one, which `_` stands for. Spaces are single, and one ends it."""
    after: str
    subject: str
    is_in_subject: bool
    is_comment: bool
    """Whether it is a link to a comment on the PR or the commit."""
    is_background: bool
    """Whether it is so far into a long message that a defect nearby may be any commit's."""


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


# Each cue is matched against the end of the words that come before.
_NOUN = (
    r"(?:\W*\b(?:the|my|this|these|those|following|some|both|two|three|four|\d"
    r"|recent|previous|earlier|c\w?m+\w?i?t+s?|prs?|pull|requests?|changes?|patch(?:es)?"
    r"|in|of|from)\b){0,5}\W*$"
)
_SOME = r"(?:parts?|some|half|most|portions?|one|a \w+) (?:of|from)"
# Only a sentence that opens with the verb declares anything. "No need to revert #1" does not.
_OPENING = (
    rf"(?:^|[.;:*,] |\b(?:so|and|also) ){TAGS}"
    r"(?:(?:this|it)(?: commit| patch| change| pr)?(?: is(?: an?| the)?)? |an? )?"
    r"(?:(?:also|just|now|temporarily|manually|effectively|essentially|basically|simply|fully) )*"
)
_WORDS = r"(?:[^.]|\.\S)"
_FAULT = (
    r"(?:bug|crash|regression|failure|issue|problem|warning|error|leak|typo|break(?:age)?|mistake"
    r"|miscompil\w+|oversight|omission|race|deadlock|hang)"
)
_BROUGHT = r"(?:introduced|injected|exacerbated)(?: \w+ly)?"
_BY = r"(?:by|in|with|at|here)"
_BY_THE_WAY = (
    r"\b(?:not an?|same \w+ as|as (?:was |is )?done|similar(?:ly)?|unlike)\b[^.]{0,20}"
    r"|(?<!looks )(?<!seems )\blike\b[^.]{0,20}"
    r"|\b(?:as (?:in|with|\w+ed)|related to|this matches|akin|analog\w+|mirror\w*"
    r"|inspired|based (?:on|off)|on top of|stacked"
    r"|(?:split|extracted|taken|copied) (?:out|off|from)|depends? on|dependent on|unblocks?"
    r"|(?:pre-?commit|prepar\w+|prerequisite)(?: tests?)?|(?:needed|required) (?:for|by|to)"
    r"|(?:fixed|resolved|addressed|solved|discussed|suggested|discussion) (?:in|by|on|with)"
    r"|towards?|supersedes?|alternative|instead of|now that|once|until|see also|cf|e\.g"
    r"|(?:not(?:ic)?ed|seen|mentioned) (?:in|on)|same approach|reus\w+|working on"
    r"|(?:the|includes?|including|apply|also|bug)(?: (?!previous|first|last)\w+)? fix(?:es)?"
    r" (?:in|from|here|by)"
    r"|for context|cherry[- ]picked from|in (?:combination|conjunction) with)\b[^.]{0,12}"
    r"|(?<!been )(?<!\bas )(?<!to be )\bpart of|\bstack:"
)
_NOT_MEANT = re.compile(
    rf"(?:\b(?:not?|n't|instead|without|than|if|will|would|should|could|may|might|avoid\w*)\b|n't|'ll)"
    rf"[^.,]{{0,25}}\b{UNDO}",
    re.IGNORECASE,
)
_CUES: tuple[tuple[Verb, str], ...] = (
    ("follows", r"\b(?:accidental|mistaken|inadvertent)ly (?:\w+ed|undone) (?:in|by|with|during)"),
    ("mentions", r"\b(?:rev\w+ed|(?:rolled|backed) \w+|re-?landed)\s+(?:in|by|with|as)"),
    ("may revert", rf"\b(?:\w+ly or {PARTLY}|{PARTLY} or \w+ly) {UNDO}"),
    ("partly reverts", rf"\b{PARTLY}\s+{UNDO}(?: an?)?"),
    ("partly reverts", rf"\b{UNDO}\s+(?:{_SOME}|.{{0,40}}\b(?:part|portion|half)s? of)"),
    (
        "relands",
        rf"{_OPENING}(?:{REDO}|original(?:ly landed| commit| pr| patch| change)(?: was| as)?"
        rf"|(?:{ANOTHER_TRY}|retry)(?: at| for| to)?(?: {REDO}| land(?:ing)?)?)",
    ),
    ("reverts", rf"{_OPENING}{UNDO}"),
    ("mentions", _BY_THE_WAY),
    ("may revert", rf"\b{UNDO}(?: {_WORDS}{{0,50}}\b(?:in|by|from|of))?"),
    (
        "follows",
        r"\b(?:follow(?:s|ing)?[- ]?(?:up|on)s?|\w*fix-?ups?|correction|addendum|amendment"
        r"|continuation|feedback)(?: \w+)??"
        r"(?: (?:to|for|on|after|from)(?: (?:\w+ ){1,6}(?:in|on|from))?)?",
    ),
    (
        "follows",
        rf"\b(?:fix(?:e[sd]|ing)?|amends?|corrects?|fix[- ]forward)|{_OPENING}ports?(?! of)",
    ),
    ("follows", r"\b(?:broken?|regress\w+|fail\w+|fallout)\s+(?:by|in|from|of|after|with|since)"),
    ("follows", rf"\b(?:continues|finishes|finalizes|completes)\b{_WORDS}{{0,50}}\b(?:in|from)"),
    ("follows", rf"^_ (?:which|that) was {_BROUGHT} {_BY}|\bbroke \w+ (?:again )?in"),
    ("follows", r"\b(?:caused|exposed|triggered|uncovered)\s+by|\b(?:bisect|culprit)\w*(?: \w+)?"),
    ("follows", rf"\b(?:{_FAULT}s?|fix\w*)\b{_WORDS}{{0,60}}\b(?:caused|{_BROUGHT})\s+{_BY}"),
    ("follows", rf"\b{_FAULT}s? (?:\w+ )?{_BROUGHT}\s+{_BY}{_WORDS}{{0,100}}\("),
    ("follows", r"(?:^|\. |\b(?:this|it) (?:\w+ ){1,2})introduced (?:by|in|with|here)"),
    ("follows", r"\b(?:missing|unused|dead|stale|lost|oversight)\s+(?:in|from|after|since)"),
    ("follows", rf"\bfix\w* (?:an? |the )?{_FAULT}s? (?:with|in|from)"),
    ("follows", r"\b(?:side[- ]effect|consequence)s? of"),
    ("follows", rf"\b{_FAULT}s? (?:found|reported|spotted){_WORDS}{{0,30}}\b(?:at|in|on|here)"),
    (
        "follows",
        rf"\b(?:restor\w+|recover\w*|worked|used to work)\b{_WORDS}{{0,80}}\b(?:before|prior to)",
    ),
    (
        "follows",
        r"\b(?:missed|(?:did not|didn't) (?:catch|notice)|forgot\w*|overlooked|omitted|should have"
        r"|supposed to|left[- ]?overs?|accidental\w*|mistaken?\w*|inadvertent\w*"
        r"|unintention\w*|erroneous\w*|in error|by accident)"
        rf"\b{_WORDS}{{0,70}}\b(?:in|on|by|from|with|of|during(?: \w+){{0,2}}|reviewing)",
    ),
    (
        "follows",
        r"\b(?:post[- ]?(?:commit|merge|submit)|review"
        r"|address\w* (?:\S+ ){0,2}(?:comment|feedback|concern)s?)"
        r"(?: \w+){0,2} (?:on|for|from|to|in|of)",
    ),
    (
        "follows",
        rf"\b(?:(?:build|hot)?fix\w*|unbreak|repair)\b{_WORDS}{{0,80}}"
        r"\b(?:after|following|for|from|in|since|due to)",
    ),
    (
        "follows",
        rf"\b(?:update|adapt|adjust|regenerate|reinstate|restore|needed|required)\b"
        rf"{_WORDS}{{0,60}}\b(?:after|following)(?: merging| landing)?"
        rf"|\b(?:update|adapt)s?\b{_WORDS}{{0,60}}\b(?:changes? (?:from|in)|to match|per)",
    ),
)
_HARM = (
    r"br(?:eaks?|oke|oken|eaking|eakages?)|regress\w+\b(?! test)|crash\w*|fail\w*|bugs?"
    r"|miscompil\w+|incorrect\w*|wrong\w*|mistake\w*|accidental\w*|inadvertent\w*|unintention\w*"
    r"|erroneous\w*|forg[eo]t\w*|missed|overlook\w+|oversight|typos?|leak\w*|hangs?|flaky|oops"
    r"|segfault\w*|stale|inconsistent|outdated|abort\w*|collid\w+|bad merge"
)
_DEFECT_IN_SUBJECT = re.compile(
    r"\b(?:\w*fix\w*|unbreak|repair\w*|correct|missing|unused|warnings?|silence|xfail|left-?overs?"
    rf"|unneeded|(?:disable|skip)\b.*\btests?|{_HARM})\b",
    re.IGNORECASE,
)
_DEFECT_IN_SENTENCE = re.compile(
    rf"(?<!\bno )(?<!\bno \w{{7}} )(?<!n't )\b(?:{_HARM}|caus(?:es|ed|ing)|assum(?:es|ed)"
    r"|but (?:\w+ )?(?:did|does|was)(?: not|n't))\b",
    re.IGNORECASE,
)
# A fix often tells of no harm, but only of what the change left undone.
_SHORTFALL = re.compile(
    r"\b(?:but|however|unfortunately|neglect\w+|missing|impossible|(?:did|do|does)(?: not|n't)"
    r"|no longer (?:work|build|compile|pass)\w*|not (?:work\w*|present)"
    r"|(?:was|were|got) (?:dropped|lost)|cannot|can't|without updating|misses|we (?:now )?need to"
    r"|only\b[^.]*\bnot|too (?!many|much)\w+|overly)\b",
    re.IGNORECASE,
)
# A sentence that names a commit within so many words is about that commit.
_OPENING_WORDS = 6
_DOES_HARM = re.compile(rf"\b(?:introduc|caus)\w+ (?:\w+ ){{0,2}}{_FAULT}", re.I)
# Where a sentence puts the commit that it holds responsible.
_AS_A_CAUSE = re.compile(
    rf"\b(?:after|since|following|with|in|by|from|because|as of|due to|part of)\b{_NOUN}",
    re.IGNORECASE,
)
# "#1 added a fold", and "An earlier patch (#1), which made ..."
_AS_THE_ACTOR = re.compile(
    r"""[\])]*,? ?(?:\(?"[^"]*"\)? |\([^)]*\) |and #\d+ )?"""
    r"(?:(?:which|that|has|have|had|also|now|\w+ly) )*"
    r"(?!fix|this)(?:\w+ed|\w\w+s|made|broke|left|did|didn't|forgot|took|set|split|put|caught)\b",
    re.IGNORECASE,
)
_AS_THE_START = re.compile(
    rf"\b(?:after|since|because|as of|due to)(?: of)?(?: \w+ing| an? \w+ merge)?\b{_NOUN}",
    re.IGNORECASE,
)
_AS_AN_EXAMPLE = re.compile(r"\b(?:same|similar\w*|already|reus\w+)\b", re.IGNORECASE)
# "#1 does not count the padding", and "After #1, the port is always read"
_IS_FAULTED = re.compile(
    r"[\])]* ?(?:only|never|(?:did|does)(?: not|n't)|(?:was|is) (?:not|too|incomplete))\b", re.I
)
_OPENS_A_REPORT = re.compile(rf"(?:^|\. |\bbut )(?:after|since){_NOUN}", re.IGNORECASE)
_IS_ENABLING = re.compile(r"\b(?:can|able|possible|merged|lands?|landed|no longer need\w*)\b", re.I)
_ADAPTS = re.compile(rf"\b(?:after|post|(?:update|adapt|adjust|sync)\w*\b.* for){_NOUN}", re.I)
_ASKED_FOR = re.compile(r"\b(?:request|suggest|address|follow[- ]?up)", re.IGNORECASE)
_SENTENCE_END = re.compile(r"[.!?](?: |$)")


def verb_for(context: Context) -> Verb:
    """What a message says that it does to the commit between these words."""
    before = context.before
    for verb, cue in _cue_patterns():
        if cue.search(before):
            if verb == "mentions" and _answers_comment(context):
                return "follows"
            return "mentions" if verb == "may revert" and _NOT_MEANT.search(before) else verb
    return "follows" if _answers_comment(context) else _blame(context)


def _answers_comment(context: Context) -> bool:
    """Whether a commit mends what a comment reports. People report a breakage on its own PR."""
    sentence = _SENTENCE_END.split(context.before)[-1]
    return context.is_comment and bool(
        _DEFECT_IN_SUBJECT.search(context.subject)
        or _DEFECT_IN_SUBJECT.search(sentence)
        or _ASKED_FOR.search(sentence)
    )


def _blame(context: Context) -> Verb:
    """How surely a commit that is named with no telling verb is named as the cause of a defect."""
    if context.is_background:
        return "mentions"
    before, after, subject, is_in_subject, *_ = context
    mends = bool(_DEFECT_IN_SUBJECT.search(subject))
    if is_in_subject:
        return "follows" if mends or _ADAPTS.search(before) else "mentions"
    # The harm is often told in the next sentence: "#1 added a fold. It crashes on vectors."
    told = [_SENTENCE_END.split(before)[-1], *_SENTENCE_END.split(after)[:2]]
    if _DOES_HARM.search(" ".join(told[:2])):
        return "follows"
    if _AS_AN_EXAMPLE.search(told[0]):
        return "mentions"
    is_actor = bool(_AS_THE_ACTOR.match(after) or _AS_THE_START.search(before))
    is_cause = is_actor or bool(_AS_A_CAUSE.search(before))
    is_topic = len(told[0].split()) <= _OPENING_WORDS and "_" not in told[0].split()
    is_harmful = _DEFECT_IN_SENTENCE.search(" ".join(told))
    falls_short = is_topic and _SHORTFALL.search(" ".join(told[1:]))
    if (is_actor and (mends or is_harmful or falls_short)) or (is_cause and mends and is_harmful):
        return "follows"
    if is_cause and (mends or is_harmful or falls_short):
        return "may follow"
    is_enabling = _IS_ENABLING.search(told[1])
    is_faulted = _IS_FAULTED.match(after) or (_OPENS_A_REPORT.search(before) and not is_enabling)
    return "may follow" if mends or is_faulted else "mentions"


@cache
def _cue_patterns() -> list[tuple[Verb, re.Pattern[str]]]:
    return [(verb, re.compile(f"(?:{cue}){_NOUN}", re.IGNORECASE)) for verb, cue in _CUES]
