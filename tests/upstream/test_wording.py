"""What messages in the manner of LLVM's PRs say. `test_chains` has content bear them out."""

import pytest

from syncer.upstream.messages import read
from syncer.upstream.wording import plain_title

A, B, C = "1a2b3c4d5e6f", "2b3c4d5e6f7a", "3c4d5e6f7a8b"
PULL = "https://github.com/llvm/llvm-project/pull"


def verbs(message):
    return {target: verb for verb, target in read(message, "llvm/llvm-project").pointers}


@pytest.mark.parametrize(
    "message",
    [
        "Fix vector of const (#90001)\n\n#71785 added code which assumed a mutable element.",
        "[X86] Include a missing header after #71785 (#90001)",
        "Fix a mistake introduced by #71785",
        f"[bazel] Add deps after {A}",
        f"[AMDGPU] Regenerate a test\n\nMissed this one in {PULL}/71785.",
        "[gn] Port 71785",
        "[bazel] Port #71785 (#90001)",
        "Add an include\n\nCaused by #71785",
        f"Fix the build issue caused by commit #{A}",
        "Mend the test\n\nThis should have been part of #71785.",
        "Remove a bogus include\n\nI mistakenly added it in #71785.",
        "Add a header\n\nShould fix the failure at https://lab.llvm.org/1\nfrom llvm#71785.",
        "Handle vectors\n\nPR #71785 made the fold eager. It crashes on vectors.",
        f"Copy attributes\n\nThey are lost because of a bug introduced in [1].\n\n[1]: {A}",
        "Fix pr71785's test",
        "Pass the stride\n\n#71785 enabled atomics. However, their stride is ignored.",
        "Check pairs\n\nThe PR #71785 to tidy this skipped a check, and it introduced a bug.",
        "Use short names\n\nThis restores the behavior before #71785.",
        "[bazel] Add a target\n\nUpdates the build to match changes from #71785.",
        f"Add a missing header\n\nSee {PULL}/71785#issuecomment-12",
        f"Rename a flag\n\nRequested in {PULL}/71785/files#r12.",
        f"Check the type first\n\nIt may be a vector. Introduced by {A}",
        "Add tests\n\nThese were missing in #71785.",
        "Allow a custom clock\n\nReinstate the option after #71785.",
        "Handle both\n\n#71785 updated only the loads, not the stores.",
        "Fold again\n\n#71785 made the folder too careful.",
        "Use an unsigned\n\nThere is a bug introduced in: [AMDGPU] Keep the copy (#71785)",
        "Need version 10\n\nThis fixes a mismatch in CMakeLists.txt introduced by #71785.",
        "Rename it again\n\nThis was accidentally reverted in #71785.",
        "Move the tests\n\nAddresses the reviewer's comment on PR #71785.",
        "Add an option\n\nI missed this as part of #71785.",
        "Add more operations\n\nContinuation from PR: #71785",
        "Update the docs\n\nAfter #71785, they are stale.",
        "Mend the build\n\nIt broke because of a bad merge of #71785.",
        "Ignore the linkage name\n\nThis is a regression of PR #71785.",
        "Release the lock\n\nThere was a deadlock introduced recently in #71785.",
        "Restore a flag\n\nIt looks like it was broken by #71785.",
        "Add a file\n\nThis was supposed to be part of #71785.",
        "Rename a test\n\nFeedback from #71785.",
        "Convert the last callers\n\nThis completes the work started in #71785.",
        "Accept a list\n\nThis used to work before #71785.",
        "Keep the symbol\n\nIts loss was a consequence of #71785.",
    ],
)
def test_a_follow_up(message):
    assert list(verbs(message).values()) == ["follows"]


@pytest.mark.parametrize(
    "message",
    [
        "Load the dialects\n\nThe changes from #71785 do not cover plugins.",
        "Disable a test on Windows\n\nIt came with #71785.",
        "Count the padding\n\nThe existing code of #71785 doesn't take it into account.",
        "Gate the port\n\nAfter #71785, the memory is read even if it is not enabled.",
        "[X86] Fix leftover names\n\ncc #71785",
        "Fix a crash\n\nSee #71785",
    ],
)
def test_what_content_must_bear_out(message):
    assert verbs(message) == {"#71785": "may follow"}


@pytest.mark.parametrize(
    "message",
    [
        "Fix a crash\n\nSplit from #71785.",
        "Fix a crash\n\nSee also #71785.",
        "Fix a crash\n\nAs with #71785, the type may be a vector.",
        "Fix a crash\n\nThis depends on #71785.",
        "Fix a crash\n\nNoticed while working on #71785.",
        "Add a test\n\nThe crash was fixed by #71785.",
        "Use the new API\n\n#71785 added it, and this is its first user.",
        "Fix a crash\n\nStack:\n1. #71785\n2. this one",
        "Share a helper\n\nThis saves repeating the fix in #71785.",
        "Skip bodies\n\nWe are at full speed again after the reversion in #71785.",
        "Tidy up\n\nThis doesn't revert #71785.",
        f"Add a pass\n\nThe design is in {PULL}/71785#issuecomment-12",
        "Use the new API\n\nIt builds on the type introduced in #71785.",
        "Swizzle\n\nWe reach half of the peak rate together with #71785. We don't tune yet.",
        "Add a regression test\n\nIt covers the fold in #71785.",
        "Use the casts\n\nWith the casts from #71785, there is no runtime regression.",
        "Fix a sum of booleans\n\nThis takes the same approach as we took for minima in #71785.",
        "Mend the fuzzer\n\nApply fix from #71785 here.",
        "Drop a flag\n\nAfter #71785, we can do without it.",
        "Add a pass\n\n### Ticket\nPart 2 of #71785\n### Problem description\nIt is new.",
        "Add a pass\n\n<!-- Say what it fixes, as in\nFixes #5 -->\nIt pairs with #71785.",
    ],
)
def test_a_mention(message):
    assert verbs(message) == {"#71785": "mentions"}


@pytest.mark.parametrize(
    ("sentence", "verb"),
    [
        ("This change effectively reverts #7.", "reverts"),
        ("It also temporarily reverts #7.", "reverts"),
        ("This partially reverts #7.", "partly reverts"),
        ("This mostly reverts #7.", "may revert"),
        ("This is a partial reversion of #7.", "partly reverts"),
        ("We fully or partially revert #7.", "may revert"),
        ("That accidentally reverts #7.", "may revert"),
    ],
)
def test_an_adverb_before_revert(sentence, verb):
    assert verbs(f"Unbreak the bots\n\n{sentence}") == {"#7": verb}


@pytest.mark.parametrize(
    ("opening", "sentence", "verb"),
    [
        ("The design is long. " * 60, "#7 added the helper.", "mentions"),
        ("The design is long. " * 60, "This is a follow-up to #7.", "follows"),
        ("```\n" + "a line of a log\n" * 80 + "```", "#7 added the helper.", "follows"),
    ],
)
def test_only_plain_words_blame_a_change_far_into_a_message(opening, sentence, verb):
    assert verbs(f"Fix a crash\n\n{opening}\n\n{sentence}") == {"#7": verb}


@pytest.mark.parametrize("numbers", ["#7 / #8", "#7/#8"])
def test_a_slash_joins_the_numbers_of_a_revert(numbers):
    assert verbs(f"[CI] Revert {numbers}, use the stable link") == {
        "#7": "reverts",
        "#8": "reverts",
    }


def test_a_frame_of_a_stack_trace_is_no_pr():
    assert verbs("Fix a crash\n\n#11 0x00007f3a abort\n#12 0x00007f4b main") == {}


@pytest.mark.parametrize(
    "body",
    [
        f"This reverts the following commits:\n\n- {A} One\n- {B} Fix the build after #7 (#8)",
        f"It broke a bot. Reverts the following commits:\n{A} One (#7)\n{B} Two\n\n{C} stays.",
        f'This reverts these two changes:\n * "One" ({A})\n * "Two" ({B})',
        f"This reverts commit {A}, and the follow-up fix in {B}.",
        f'This reverts commit {A} ("One") along with its dependent change {B}. {C} can stay.',
        f"This reverts {A} and {B}, and fixes the test of {C}.",
    ],
)
def test_a_revert_of_several(body):
    found = verbs(f"Revert the stack\n\n{body}")

    assert [target for target in (A, B, C, "#7") if found.get(target) == "reverts"] == [A, B]


@pytest.mark.parametrize(
    "message",
    [
        f"Keep copies\n\nThis is a re-application of {A}, with a fix.",
        f"Keep copies\n\nA second attempt at {A}.",
        f"Keep copies\n\nRoll forward of {A}",
    ],
)
def test_a_reland(message):
    assert verbs(message) == {A: "relands"}


@pytest.mark.parametrize(
    "subject",
    ["Reland: [X] Keep copies #7", "[Reland][X] Keep copies (#9)", "[X] Keep copies (take 2) (#9)"],
)
def test_a_relands_title(subject):
    assert read(subject, "llvm/llvm-project")[:2] == ("reland", plain_title("Keep copies"))
