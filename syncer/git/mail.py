"""The header of a patch file: reading who wrote the patch and why, and writing that as a mail."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from email.errors import HeaderParseError
from email.header import decode_header, make_header
from email.utils import format_datetime, parsedate_to_datetime, quote, unquote
from typing import NamedTuple

from syncer.git.objects import Author

UNKNOWN_DATE = "0 +0000"

_FOLDED = r"(.*(?:\n[ \t]+\S.*)*)\n?"
_FIRST_LINE = re.compile(r"^(?:From|commit) ([0-9a-f]{40})\b.*\n?", re.MULTILINE)
_AUTHOR = re.compile(rf"^(?:From|Author): *{_FOLDED}", re.MULTILINE)
_DATE = re.compile(r"^Date: *(.*)\n?", re.MULTILINE)
_SUBJECT = re.compile(rf"^Subject: *{_FOLDED}", re.MULTILINE)
_DESCRIPTION = re.compile(r"^Description: *(\S.*)\n?", re.MULTILINE)
# The first line of the message that `git show` prints.
_SHOWN_SUBJECT = re.compile(r"^ {4}(\S.*)\n?", re.MULTILINE)
_ENCODING = re.compile(r"^(?:MIME-Version|Content-[\w-]+): .*\n?", re.MULTILINE)
_OTHER_FIELD = re.compile(r"(?:Origin|Bug|Forwarded|[A-Z]\w*(?:-\w+)+): |https?://")
_END = re.compile(r"^---[ \t]*$", re.MULTILINE)
_PATCH_TAG = re.compile(r"^\[[^\]]*\bPATCH\b[^\]]*\]\s*")

# `git am` would take these for the start of the diff, or of another mail.
_ENDS_A_MESSAGE = re.compile(r"^(?=---|diff -|Index: |From |[-\s]*(?:>8|8<))", re.MULTILINE)
_LIKE_A_HEADER = re.compile(r"\A(?=(?:From|Subject|Date):|\[PATCH\])", re.IGNORECASE)
# patch applies a diff that a message quotes, however far it is indented.
_LIKE_A_HUNK = re.compile(
    r"^(?=[ \t]*(?:@@ -\d|\*{15}|diff --git .*\n\s*(?:index|old|new|deleted|similarity) )"
    r"|(?:Binary f|F)iles .* differ)",
    re.MULTILINE,
)


class Header(NamedTuple):
    """What a patch file says before its first diff."""

    author: Author
    """Its email is empty and its date is UNKNOWN_DATE where the header gives none."""
    subject: str
    body: str
    commit: str | None
    """The id of the commit that git printed the patch from."""


def read_header(data: bytes) -> Header:
    """Read a mail of git's, the output of `git show`, Debian's DEP-3 fields, or free text."""
    text = data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n").replace("\0", "")
    text = _ENCODING.sub("", _END.split(text, maxsplit=1)[0])

    def take(field: re.Pattern[str]) -> str:
        nonlocal text
        found, text = field.search(text), field.sub("", text, count=1)
        return _decoded(" ".join(found[1].split())) if found else ""

    commit, author, date = take(_FIRST_LINE), take(_AUTHOR), take(_DATE)
    subject = _PATCH_TAG.sub("", take(_SUBJECT)) or take(_DESCRIPTION)
    if commit and not subject:
        subject = take(_SHOWN_SUBJECT)
        text = re.sub(r"^ {4}", "", text, flags=re.MULTILINE)
    prose = (line.strip("# \t") for line in text.split("\n") if not _OTHER_FIELD.match(line))
    subject = " ".join((subject or next(filter(None, prose), "")).split())
    return Header(_author(author, date), subject, text.strip(), commit or None)


def mail_header(commit: str, author: Author, message: str, tag: str = "") -> bytes:
    """A commit's author and message as `git am` reads them. `tag` goes before the subject."""
    zone = datetime.strptime(author.date[-5:], "%z").tzinfo
    subject, *body = re.split(r"\n\s*\n", message.strip(), maxsplit=1)
    text = _LIKE_A_HEADER.sub(" ", _ENDS_A_MESSAGE.sub(" ", _LIKE_A_HUNK.sub("> ", "".join(body))))
    rows = [
        f"From {commit} Mon Sep 17 00:00:00 2001",
        f'From: "{quote(author.name)}" <{author.email}>',
        f"Date: {format_datetime(datetime.fromtimestamp(author.time, zone))}",
        f"Subject: {tag}" + " ".join(line.strip() for line in subject.split("\n")),
        "Content-Type: text/plain; charset=UTF-8",
        "",
        text,
        "---",
        "",
    ]
    return "\n".join(rows).encode(errors="surrogateescape")


def _decoded(field: str) -> str:
    """A field without the `=?UTF-8?q?...?=` words in which a mail holds other letters."""
    with suppress(HeaderParseError, LookupError, UnicodeError):
        return str(make_header(decode_header(field))) if "=?" in field else field
    return field


def _author(who: str, when: str) -> Author:
    name, _, address = who.partition("<")
    name, email = (
        re.sub(r"[<>\n\0]", "", part) for part in (unquote(name.strip()), address.partition(">")[0])
    )
    date = UNKNOWN_DATE
    with suppress(ValueError, OverflowError):
        moment = parsedate_to_datetime(when)
        moment = moment.replace(tzinfo=moment.tzinfo or UTC)
        date = f"{max(0, int(moment.timestamp()))} {moment:%z}"
    return Author(name or "unknown", email, date)
