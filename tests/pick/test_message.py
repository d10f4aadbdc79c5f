from pathlib import Path

import pytest

from syncer.config.file import parse_config
from syncer.git.writer import lines_to_compare
from syncer.sequencer.message import describe, pick_message
from syncer.sequencer.steps import Pick
from tests.support.world import TEST, A

CONFIG = parse_config(
    '[upstream]\nrepo = "o/n"\n[fork]\nbranch = "b"\nlayout = "plain"\nsubject_prefix = "[EXT]"',
    Path(),
)
FOOTER = f"\n\n(cherry picked from commit {'a' * 40})\n"


def body(text):
    message = pick_message(f"Subject\n\n{text}\n", Pick("a" * 40), CONFIG, [])
    return message.removeprefix("[EXT] Subject\n\n").removesuffix(FOOTER)


@pytest.mark.parametrize(
    ("upstream", "fork"),
    [
        ("See #5, #6 (#7)", "See o/n#5, o/n#6 (o/n#7)"),
        ("Fixes #5", "Fixes upstream o/n#5"),
        ("It closes: #5 and RESOLVED #6", "It closes: upstream o/n#5 and RESOLVED upstream o/n#6"),
        ("This fixes\n#5", "This fixes\nupstream o/n#5"),
        ("Fix GH-5", "Fix upstream o/n#5"),
        ("Fixes ROCm/rocMLIR#5", "Fixes upstream ROCm/rocMLIR#5"),
        ("Fixes https://github.com/o/n/issues/5", "Fixes upstream https://github.com/o/n/issues/5"),
        ("Prefixes #5", "Prefixes o/n#5"),
        ("`fixes #5`", "`fixes upstream #5`"),
    ],
)
def test_references_point_upstream_and_close_nothing(upstream, fork):
    assert body(upstream) == fork


@pytest.mark.parametrize(
    "text",
    [
        "#include <x>\n---\ndiff --git a/x b/x\n\n\n  indented  \n# heading",
        "other/repo#5, &#38; and https://example.invalid/page#12",
        "define void @f() #0, colour #1a2b3c",
        "`add x0, x0, #16`\n```\nattributes #1 = { nounwind }\n```",
        "Fixes a crash in 5 places",
    ],
)
def test_other_text_is_kept_whole(text):
    assert body(text) == text


def test_the_subject_prefix_is_not_doubled():
    assert pick_message("[ext] Done\n", Pick("a" * 40), CONFIG, []) == "[ext] Done" + FOOTER


def test_a_trailer_stays_on_one_line_and_a_long_list_is_cut():
    assert describe("resolved", ["a\nb"]) == ["resolved 'a\\nb'"]
    assert describe("resolved", list("x" * 25))[20:] == ["resolved 5 more files"]


def test_upstreams_trailers_stay_trailers():
    text = "Subject\n\nBody.\n\nCo-authored-by: Tester <tester@example.invalid>"

    assert pick_message(text, Pick("a" * 40), CONFIG, []) == f"[EXT] {text}{FOOTER[1:]}"


def test_a_message_with_the_line_ends_of_githubs_editor_is_picked_as_a_clean_one(world):
    credit = "Co-authored-by: Tester <tester@example.invalid>"
    world.upstream.commit(f"Fix it (#1)\n\nOne.\r\nTwo.\r\n\r\n{credit}\r\n", {A: "new\n"})

    world.pick(1)

    message = world.fork.message("fix")
    assert f"\n\nOne.\nTwo.\n\n{credit}\n(cherry picked" in message


def test_a_squash_with_those_line_ends_says_how_it_differs_as_the_pick_did(world):
    world.land(1, {A: "new\n", TEST: "new\n"})
    world.pick(1, "--exclude", TEST)
    subject, _, rest = world.fork.message("fix").partition("\n\n")
    world.patch(f"{subject}\n\n" + rest.replace("\n", "\r\n"), {A: "new\n"})

    assert world.status(1)["fork_evidence"].endswith(f"(excluded {TEST})")


def test_a_pick_that_an_earlier_release_wrote_with_a_gap_is_the_same_message():
    text = "Subject\n\nBody.\n\nCo-authored-by: Tester <tester@example.invalid>"
    today = lines_to_compare(pick_message(text, Pick("a" * 40), CONFIG, []))

    assert lines_to_compare(f"[EXT] {text}{FOOTER}") == today
    assert lines_to_compare(f"[EXT] {text}\nReworded.{FOOTER}") != today
