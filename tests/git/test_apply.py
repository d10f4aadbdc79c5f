"""Reading and applying patch files, against GNU patch and git."""

import difflib
import random
import subprocess
from contextlib import suppress

import pytest
from hypothesis import given

from syncer.git.apply import PatchError, apply_diffs, likeliest_strip, read_diffs
from syncer.git.mail import UNKNOWN_DATE, mail_header, read_header
from syncer.git.objects import EMPTY_TREE, Author, Entry
from syncer.git.scratch import ScratchRepository
from syncer.git.tree_builder import TreeBuilder
from tests.support.garbled import examples, garbled
from tests.support.repos import Link, Repo, Script, numbered
from tests.support.world import require

OLD, NEW = "one\n\n\ttwo\nthree\n\n", "one\n\n\ttwo\n3\n\n"
DIFF = "--- a/d/f\n+++ b/d/f\n@@ -1,5 +1,5 @@\n one\n \n \ttwo\n-three\n+3\n \n"
SHA = "c830d84b" * 5
MAIL = (
    f"From {SHA} Mon Sep 17 00:00:00 2001\nFrom: =?UTF-8?q?Zo=C3=AB?= <z@example.invalid>\n"
    "Date: Fri, 4 May 2018 15:55:26 +0200\nSubject: [PATCH v2 1/3] [MC] Mend\n it\n"
    "MIME-Version: 1.0\n\nWhy.\n---\n d/f | 2 +-\n\n"
)
ZOE = Author("Zoë", "z@example.invalid", "1525442126 +0200")


@pytest.fixture
def scratch(tmp_path):
    (tmp_path / "scratch").mkdir()
    made = ScratchRepository(tmp_path / "scratch", [tmp_path / "repo/.git/objects"], [])
    yield made
    made.close()


def tree_with(scratch, text):
    entry = Entry("100644", scratch.write("blob", text.encode()))
    return TreeBuilder(scratch, EMPTY_TREE, None).apply({"d/f": entry})


def applied(scratch, patch, text=OLD):
    tree, (diffs, rest) = tree_with(scratch, text), read_diffs(patch)
    assert b"".join(diff.lead + diff.text for diff in diffs) + rest == patch
    tree.apply(apply_diffs(scratch, diffs, tree, likeliest_strip(diffs, tree)).edits)
    return (entry := tree.file("d/f")) and scratch.read(entry.id).decode(errors="replace")


def test_each_hunk_goes_where_gnu_patch_puts_it(scratch, tmp_path):
    """With few different lines a hunk fits in many places, and fuzz makes more."""
    argv, file = [require("patch"), "-p2", "-f", "-r-", "--no-backup-if-mismatch"], tmp_path / "f"
    said = ""
    for seed in range(400):
        dice = random.Random(seed)
        words = [f"{n}\n" for n in range(dice.choice([2, 3, 50]))]
        old = dice.choices(words, k=dice.randrange(1, 40))
        new, drifted = list(old), list(old)
        for lines in (new, drifted) * dice.randrange(1, 4):
            at = dice.randrange(len(lines) + 1)
            lines[at : at + dice.randrange(3)] = dice.choices(words, k=dice.randrange(4))
        rows = difflib.unified_diff(old, new, "a/d/f", "b/d/f", n=dice.choice([0, 1, 2, 3, 3]))
        patch = "".join(rows).encode()
        file.write_text("".join(drifted))
        done = subprocess.run(argv, cwd=tmp_path, input=patch, capture_output=True)
        said += done.stdout.decode()
        try:
            ours = applied(scratch, patch, "".join(drifted))
        except PatchError:
            ours = None
        assert ours == (None if done.returncode else file.read_text()), seed
    assert min(map(said.count, ("offset", "fuzz 1", "fuzz 2", "FAILED"))) > 10


@pytest.mark.parametrize("is_reversed", [False, True])
def test_all_that_git_can_put_in_a_diff(scratch, tmp_path, is_reversed):
    repo, blob = Repo.create(tmp_path / "repo", "main"), bytes(range(256)) * 20
    old = {"moved": numbered("m"), "bin": blob, "run": "x\n", "gone": "g", "was empty": ""}
    old |= {"crlf": b"a\r\nb\r\n", "link": "a file\n", "end": "a\nb\n", "dir/x": "x\n"}
    repo.commit("Old", old)
    new = {"moved": None, 'ü "there"': numbered("m", l5="x"), "bin": blob + b"\0", "gone": None}
    new |= {"crlf": b"a\r\nc\r\n", "link": Link("run"), "end": "a\nb", "run": Script("x\n")}
    repo.commit("New", {**new, "was empty": None, "new bin": b"\0\1", "dir": "-- \n", "e m": b""})
    patch = repo.raw("format-patch", "--stdout", "-1", "-M50")
    trees = [repo.sha("HEAD~^{tree}"), repo.sha("HEAD^{tree}")]
    before, after = reversed(trees) if is_reversed else trees
    tree = TreeBuilder(scratch, before, None)

    edits = apply_diffs(scratch, read_diffs(patch)[0], tree, 1, is_reversed).edits

    assert tree.apply(edits).write() == after


@pytest.mark.parametrize(
    "saved",
    [
        MAIL + DIFF + "-- \n2.39.5\n\n",
        DIFF.replace("\n", "\r\n"),
        "\ufeff" + DIFF,
        DIFF.replace("\n \n", "\n\n").replace(" \t", "\t"),
        DIFF.rstrip(),
        DIFF.replace("a/d/f", "d/f.orig\t2024-01-01 10:00:00").replace("b/d/f", "d/f 2024-01-02"),
        "Index: x/d/f\n" + "=" * 67 + "\n" + DIFF.replace("a/", "x.orig//").replace("b/", "x/./"),
    ],
)
def test_a_diff_as_people_save_it(scratch, saved):
    assert applied(scratch, saved.encode()) == NEW


def test_diff_dash_n_deletes_a_file_by_its_date(scratch):
    patch = b"--- a/d/f\t2024-01-01 10:00:00\n+++ b/d/f\t%b 16:00:00 -0800\n@@ -1 +0,0 @@\n-x\n"

    assert applied(scratch, patch % b"1969-12-31", "x\n") is None
    assert applied(scratch, patch % b"2024-01-01", "x\n") == ""


@pytest.mark.parametrize(
    ("patch", "said"),
    [
        (DIFF.replace("-three", "-four"), r"hunk 1 of d/f, `@@ -1,5 \+1,5 @@`, does not apply"),
        (DIFF.replace("d/f", "d/g"), "it edits d/g, and there is no such file"),
        (DIFF.replace("d/f", "../f"), "not in the source"),
        (DIFF.replace("+3\n", ""), "the file ends in the middle"),
        (DIFF.replace("+3\n", "3\n"), "at line 8, the lines of .* are not as many"),
        (DIFF + "+more\n@@ -9 +9 @@\n-a\n+b\n", "at line 11, this hunk follows stray lines"),
        (DIFF.partition("@@")[1] + DIFF.partition("@@")[2], "no `---` and"),
        ("--- /dev/null\n+++ b/d/f\n@@ -0,0 +1 @@\n+x\n", "exists already"),
        (DIFF.replace("\n", "\r"), "carriage returns alone"),
        ("*** a/d/f\n--- b/d/f\n***************\n", "context diff"),
        (DIFF + "Binary files a/x and b/x differ\n", "content is missing"),
    ],
)
def test_what_cannot_be_applied_is_named(scratch, patch, said):
    with pytest.raises(PatchError, match=said):
        applied(scratch, patch.encode())


def test_a_hunk_that_git_would_place_elsewhere_is_in_doubt(scratch):
    hunks = "@@ -2 +2 @@\n-a\n+A\n@@ -6 +6 @@\n-b\n+B\n"
    patch = f"diff --git a/d/f b/d/f\nindex 1..2\n--- a/d/f\n+++ b/d/f\n{hunks}".encode()
    tree = tree_with(scratch, "\n".join("...a.b.b."))

    [doubt] = apply_diffs(scratch, read_diffs(patch)[0], tree, 1).doubtful

    assert doubt.startswith("hunk 2 of d/f")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (MAIL, (ZOE, "[MC] Mend it", "Why.", SHA)),
        (
            f"commit {SHA}\nAuthor: Zoë <z@example.invalid>\n"
            "Date:   Fri May 4 15:55:26 2018 +0200\n\n    Mend it\n    \n    Why.\n\n",
            (ZOE, "Mend it", "Why.", SHA),
        ),
        (
            "Description: Mend it\n Why.\nAuthor: Zoë <z@example.invalid>\n",
            (Author(ZOE.name, ZOE.email, UNKNOWN_DATE), "Mend it", "Why.", None),
        ),
        ("# Mend it\n", (Author("unknown", "", UNKNOWN_DATE), "Mend it", "# Mend it", None)),
        (
            mail_header(SHA, ZOE, "Mend it\n\nWhy.\n", "[PATCH] ").decode(),
            (ZOE, "Mend it", "Why.", SHA),
        ),
    ],
)
def test_a_header(text, expected):
    assert read_header(text.encode()) == expected


@examples(150)
@given(text=garbled(MAIL + DIFF, f"diff --git a/d/f b/d/g\nrename from d/f\nrename to d/g\n{DIFF}"))
def test_any_text_gives_a_result_or_a_message(scratch, text):
    data = text.encode(errors="surrogateescape")

    with suppress(PatchError):
        applied(scratch, data)
    header = read_header(data)

    assert "\n" not in str(header.author) + header.subject
    assert header.author.time >= 0
