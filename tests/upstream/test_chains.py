from textwrap import indent

import pytest

from tests.support.repos import numbered
from tests.support.world import FILES, TEST, A, B, C

TITLE = "[AMDGPU] Keep the copy live across the whole loop"
FIX = {A: numbered("a", l5="fixed", l15="fixed too"), B: numbered("b", l5="fixed")}
UNDO = {A: FILES[A], B: FILES[B]}
SECOND = {A: numbered("a", l5="fixed", l15="fixed better"), B: numbered("b", l5="fixed")}
SITE = "https://github.com/llvm/llvm-project"


def say(world, template, files, **shas):
    values = shas | {f"{n}7": s[:8] for n, s in shas.items()}
    return world.upstream.commit(template.format(title=TITLE, site=SITE, **values), files)


def chain(change):
    return [(link["commit"], link["role"]) for link in change["chain"]]


@pytest.mark.parametrize(
    "message",
    [
        'Revert "{title} (#71785)"\n\nThis reverts commit {land}.',
        "Back out the copy change\n\nThis reverts commit {land7}, as it broke a bot.",
        "Unbreak the bots\n\nThis reverts commit {land7} because of a crash.",
        "Unbreak the bots\n\nIt crashes, so this reverts commit\n{land}.",
        "Revert it\n\nThis reverts commit {site}/commit/{land}.",
        "Revert a change (#71800)\n\nReverts llvm/llvm-project#71785",
        "Reverting #71785",
        "Revert PR #71785 (#71800)",
        "revert {site}/pull/71785",
        "Revert it\n\nThis reverts comit {land}.",
        "Revert {land7} to mend the build",
        '[AMDGPU] Revert "{title}"',
        'Revert "{title} (#71785)"',
        'Revert "{title} (#71785)',
        'Revert "[AMDGPU] Keep the copy live across the whole loop (#71… (#71800)\n\n…785)"',
        'Revert "[AMDGPU] Keep the copy live acr…',
        'Revert "{title}"\n\nThis reverts commit ' + "f" * 40 + ".",
        "Revert the copy change\n\nThis reverts commit " + "f" * 40 + ".",
        "Temporarily revert the copy change",
        "Remove the broken folding\n\n#71785 broke the bots, so take it out again.",
        "Mend the bots; revert #71785",
        "Revert the longer life\n\nThis change effectively reverts #71785.",
    ],
)
def test_forms_of_a_revert(world, message):
    land = world.land(71785, FIX, TITLE)
    revert = say(world, message, UNDO, land=land)

    change = world.status(71785)

    assert chain(change) == [(land, "land"), (revert, "revert")]
    assert (change["upstream"], change["live"], change["fork"]) == ("reverted", [], "absent")
    assert world.status(revert)["chain"] == change["chain"]


@pytest.mark.parametrize(
    "message",
    [
        'Reapply "{title}" (#71800)\n\nThis reverts commit {revert}.',
        'Reapply "{title} (#71785)" (#71800)',
        'Reland "{title}"',
        "[AMDGPU] Re-land: Keep the copy live across the whole loop",
        "Recommit {title} (#71785)",
        "Reland #71785 with a fix",
        'Revert "Revert "{title} (#71785)""',
        'Revert "Revert "{title}""\n\nThis reverts commit {revert}.',
        "Keep copies, take two\n\nThis restores commit {land}.\nPreviously reverted in {revert}.",
        "Keep copies, take two\n\nOriginal commit {land7}.\nPrevously revertd in {revert7}.",
        "Keep copies, take two\n\nReverts llvm/llvm-project#71800",
        "{title} (#72000)",
        "{title} (#71785)",
    ],
)
def test_forms_of_a_reland(world, message):
    land = world.land(71785, FIX, TITLE)
    revert = say(world, 'Revert "{title}" (#71800)\n\nThis reverts commit {land}.', UNDO, land=land)
    reland = say(world, message, SECOND, land=land, revert=revert)

    change = world.status(reland)

    assert chain(change) == [(land, "land"), (revert, "revert"), (reland, "reland")]
    assert (change["pr"], change["upstream"], change["live"]) == (71785, "relanded", [reland])


@pytest.mark.parametrize(
    "message",
    [
        "Tidy up\n\nThis is similar to {land}.",
        "Disable a test instead of reverting #71785",
        "Add an option to disable rollback\n\nPattern rollback in #71785 is slow.",
        "Revert #21 to unblock the bots\n\nNo need to revert #71785.",
        "Tidy up\n\nIf this does not work I will revert #71785.",
        "Tidy up\n\nAfter {land7}, something else was reverted.",
        "Tidy up\n\nThis does not revert commit {land}.",
        "Revert an old change\n\nThis reverts commit r226758.",
        "Revert a change\n\nReverts ROCm/rocMLIR#71785",
        "Revert a change\n\nReverts https://github.com/ROCm/rocMLIR/pull/71785",
        "Revert the other change\n\nIt clashed with #71785.",
        "Tidy up\n\n* Try without it\n\nThis reverts commit {land}.\n\n* Put it back",
        "{title} (#72000)",
    ],
)
def test_what_is_no_revert(world, message):
    land = world.land(71785, FIX, TITLE)
    say(world, message, {A: FIX[A].replace("fixed too", "tidy")}, land=land)
    say(world, message, {C: "elsewhere\n"}, land=land)

    change = world.status(71785)

    assert (change["upstream"], chain(change)) == ("landed", [(land, "land")])
    assert not any(fix["partial_revert"] for fix in change["follow_ups"])


@pytest.mark.parametrize(
    ("message", "files"),
    [
        ("Fix a latent crash\n\nThis is needed to reland #71785.", {A: numbered("a", l25="x")}),
        ("Prepare for relanding #71785", {A: numbered("a", l25="x")}),
        (
            "Add a test\n\nReduced from the failure originally in #71785.",
            {A: numbered("a", l25="x")},
        ),
        ("Reland the tests from #71785", {TEST: "new\n"}),
    ],
)
def test_what_is_no_reland(world, message, files):
    land = world.land(71785, {**FIX, TEST: "new\n"}, TITLE)
    world.upstream.git("revert", "--no-edit", "HEAD")
    say(world, message, files, land=land)

    assert world.status(71785)["upstream"] == "reverted"


def test_a_reland_that_says_nothing_is_found_by_content(world):
    world.land(1, FIX, TITLE)
    world.upstream.git("revert", "--no-edit", "HEAD")
    world.land(2, {A: numbered("a", l25="unrelated")}, "Tidy up")
    again = world.land(3, {**FIX, A: FIX[A].replace("a line 25", "unrelated")}, "Mend copies")

    assert world.status(1)["live"] == [again]


def test_a_title_that_only_looks_alike_is_no_revert(world):
    world.land(1, {A: "one\n"}, "[X86] Fix a typo")
    other = world.land(2, {B: "two\n"}, "[ARM] Fix a typo")
    world.upstream.commit('Revert "[ARM] Fix a typo"', {B: FILES[B]})

    assert [c["upstream"] for c in world.json("status", 1, other).json["changes"]] == [
        "landed",
        "reverted",
    ]


@pytest.mark.parametrize(
    "message",
    [
        "Partially revert #71785",
        "Revert part of {land7}",
        "Mend B\n\nThis partially reverts commit {land}.",
        'Revert "{title}"\n\nThis reverts commit {land}.',
    ],
)
def test_a_partial_revert_is_a_flagged_follow_up(world, message):
    land = world.land(71785, FIX, TITLE)
    partial = say(world, message, {B: FILES[B]}, land=land)

    change = world.status(71785)

    assert (change["upstream"], change["live"]) == ("landed", [land])
    assert [(f["commit"], f["partial_revert"]) for f in change["follow_ups"]] == [(partial, True)]


def test_a_partial_revert_that_leaves_only_tests_is_whole(world):
    world.land(7, {**FIX, TEST: "; a new test\n"}, TITLE)
    world.land(8, UNDO, "Partially revert #7")

    assert world.status(7)["upstream"] == "reverted"


@pytest.mark.parametrize("joined", [False, True])
def test_one_commit_reverts_nine_and_one_of_them_returns(world, joined):
    lands = [world.land(n, {f"llvm/f{n}": f"{n}\n"}, f"Add file {n}") for n in range(1, 10)]
    body = "".join(f"This reverts commit {land}.\n" for land in lands)
    if joined:
        body = f"This reverts commits {', '.join(lands[:-1])} and {lands[-1]}."
    revert = world.upstream.commit(
        f"Revert a stack\n\n{body}", {f"llvm/f{n}": None for n in range(1, 10)}
    )
    world.upstream.commit(
        f'Reapply "Add file 3"\n\nThis reverts commit {revert}.', {"llvm/f3": "3\n"}
    )

    states = [change["upstream"] for change in world.json("status", revert).json["changes"]]

    assert states == ["reverted"] * 2 + ["relanded"] + ["reverted"] * 6


def test_any_depth_from_any_member(world):
    commits = [world.land(1, FIX, TITLE)]
    for _ in range(6):
        world.upstream.git("revert", "--no-edit", "HEAD")
        commits.append(world.upstream.sha())

    changes = world.json("status", *commits).json["changes"]

    roles = ["land", *["revert", "reland"] * 3]
    assert [chain(change) for change in changes] == [list(zip(commits, roles, strict=True))] * 7


def test_a_chain_that_began_before_the_base(bare_world):
    land = bare_world.land(1, FIX, TITLE)
    bare_world.upstream.git("revert", "--no-edit", "HEAD")
    bare_world.upstream.pad(["Some work", "More work"])
    world = bare_world.vendor()
    world.land(2, SECOND, f'Reland "{TITLE}"')

    change = world.status(2)

    assert (change["chain"][0]["commit"], change["fork"]) == (land, "reverted")


@pytest.mark.parametrize("method", ["merge", "rebase"])
def test_a_pr_of_several_commits_is_reverted_whole(world, github, method):
    github.open(7, [("First", {A: "one\n"}), ("Second", {A: "two\n", B: "two\n"})])
    github.merge(7, method)
    world.land(8, UNDO, 'Revert "The PR\'s own title"', "Reverts llvm/llvm-project#7")

    change = world.status(7)

    assert [role for _, role in chain(change)] == ["land", "land", "revert"]
    assert change["upstream"] == "reverted"


def test_a_revert_that_lands_after_the_cache_is_warm(world):
    world.land(1, FIX, TITLE)
    assert world.status(1)["upstream"] == "landed"
    world.upstream.git("revert", "--no-edit", "HEAD")
    assert world.status(1)["upstream"] == "reverted"
    world.upstream.git("reset", "-q", "--hard", "HEAD^")
    world.land(2, {C: "after a force push\n"})

    assert world.status(1)["upstream"] == "landed"


@pytest.mark.parametrize(
    ("message", "follows"),
    [
        ("Fix build after #71785 (#71800)", True),
        ("[AMDGPU] Update tests after {land7}", True),
        ("Tidy\n\nFollow-up to {land}", True),
        ("Tidy\n\nThis is a follow up for {site}/pull/71785.", True),
        ("Tidy\n\nFixes: {land7} (the copy change)", True),
        ("Mend a crash\n\nIt was introduced by #71785.", True),
        ("[bazel] Port {land}", True),
        ("Buildfix for #71785", True),
        ("Address post-commit comments on #71785", True),
        ("Tidy\n\nUses the API introduced in #71785.", False),
        ("Fix a crash in the same way as was done in #71785", False),
        ("Tidy\n\nNot a follow-up to #71785, just alike.", False),
        ("Fix another crash, similar to #71785", False),
        ("Fix another crash\n\nSee #71785.", False),
        ("Fix build after ROCm/rocMLIR#71785", False),
    ],
)
def test_forms_of_a_follow_up(world, message, follows):
    land = world.land(71785, FIX, TITLE)
    later = say(world, message, {C: "later\n"}, land=land)

    assert [fix["commit"] for fix in world.plan(71785).json["follow_ups"]] == [later] * follows


def test_what_names_a_change_is_a_follow_up_or_a_mention(world):
    land = world.land(7, FIX, TITLE)
    fix = world.land(8, {C: "one\n"}, "Fix vector of const", "#7 added code which assumed more.")
    other = world.land(9, {C: "two\n"}, "Do it for X86", f"Similar to {land}.")
    pushed = world.upstream.commit("Tidy the new code (#7)", {C: "three\n"})

    change = world.status(7)

    assert [found["commit"] for found in change["follow_ups"]] == [fix, pushed]
    assert change["mentions"] == [{"commit": other, "pr": 9, "subject": "Do it for X86 (#9)"}]


@pytest.mark.parametrize(
    "body",
    [
        "This reverts the fix added in #7.",
        pytest.param("It hangs a bot, so for now we revert #7.", marks=pytest.mark.exhaustive),
        pytest.param("This patch reverts yesterday's change.", marks=pytest.mark.exhaustive),
    ],
)
def test_a_revert_that_only_the_body_mentions(world, body):
    tests = {TEST: numbered("other")} if "#7" in body else {}
    world.land(7, {**FIX, **tests}, TITLE)
    world.land(8, UNDO, "[AMDGPU] Fix the bots", body)

    assert world.status(7)["upstream"] == "reverted"


@pytest.mark.exhaustive
def test_reverting_something_from_a_change_leaves_it_live(world):
    world.land(7, {A: FIX[A].replace("a line 25", "more")}, TITLE)
    partial = world.land(8, {A: FIX[A]}, "Revert a limit", "This reverts the limit added in #7.")

    change = world.status(7)

    assert change["upstream"] == "landed"
    assert [(f["commit"], f["partial_revert"]) for f in change["follow_ups"]] == [(partial, True)]


@pytest.mark.exhaustive
def test_a_revert_of_the_title_that_undoes_other_lines_is_a_mention(world):
    world.land(7, FIX, TITLE)
    doubtful = world.land(8, {TEST: numbered("other")}, f'Revert "{TITLE}"')

    change = world.status(7)

    assert change["upstream"] == "landed"
    assert [found["commit"] for found in change["mentions"]] == [doubtful]


@pytest.mark.parametrize(
    "moved",
    ["mlir/lib/a.cpp", pytest.param("llvm/lib/renamed.cpp", marks=pytest.mark.exhaustive)],
)
def test_a_revert_and_a_reland_are_followed_to_a_file_that_has_moved(world, moved):
    land = world.land(7, {A: FIX[A]}, TITLE)
    world.land(8, {A: None, moved: FIX[A]}, "Move a file")
    revert = world.land(9, {moved: FILES[A]}, f'Revert "{TITLE}"')
    reland = world.land(10, {moved: FIX[A]}, TITLE)

    assert chain(world.status(7)) == [(land, "land"), (revert, "revert"), (reland, "reland")]


@pytest.mark.exhaustive
def test_a_copy_of_a_file_is_no_move(world):
    world.land(7, {A: FIX[A]}, TITLE)
    world.land(8, {"mlir/lib/a.cpp": FIX[A]}, "Copy a file")
    world.land(9, {"mlir/lib/a.cpp": FILES[A]}, f'Revert "{TITLE}"')

    assert world.status(7)["upstream"] == "landed"


def test_a_large_commit_with_a_stray_undo_reverts_nothing_that_it_rewrites(world):
    world.land(7, {A: FILES[A] + "unreachable\n"}, TITLE)
    world.land(8, {A: numbered("rewritten")}, "Add a way to undo encodings")

    assert world.status(7)["upstream"] == "landed"


@pytest.mark.parametrize(
    ("title", "body"),
    [
        ("Revert the work on copies", ""),
        ("Revert the work on copies", "Fully or partially revert the following PRs:\n\n - #7"),
        ("Track variables in extents", "* Track them\n\n* Revert #7\n\n* Fix the lint"),
    ],
    ids=["naming nothing", "in a list", "in a squash"],
)
def test_a_large_revert_takes_back_a_small_change_that_it_aims_at(world, title, body):
    land = world.land(7, FIX, TITLE)
    revert = world.land(8, {**UNDO, C: numbered("other")}, title, body)

    assert chain(world.status(7)) == [(land, "land"), (revert, "revert")]


def test_reverting_one_files_changes_is_partial_however_small_the_rest(world):
    world.land(7, {A: numbered("rewritten"), B: FIX[B]}, TITLE)
    partial = world.land(8, {A: FILES[A]}, "Revert the parser's changes from #7")

    change = world.status(7)

    assert change["upstream"] == "landed"
    assert [(f["commit"], f["partial_revert"]) for f in change["follow_ups"]] == [(partial, True)]


def test_a_revert_is_partial_though_others_have_edited_the_file_that_it_leaves(world):
    world.land(7, FIX, TITLE)
    world.land(8, {A: FIX[A] + "one more line\n"}, "Add a line")
    partial = world.land(9, {B: FILES[B]}, "Revert the use of a new API", "This reverts #7.")

    change = world.status(7)

    assert change["upstream"] == "landed"
    assert [(f["commit"], f["partial_revert"]) for f in change["follow_ups"]] == [(partial, True)]


def test_a_revert_is_whole_if_others_have_undone_the_file_that_it_leaves(world):
    world.land(7, FIX, TITLE)
    world.land(8, {A: FILES[A] + "one more line\n"}, "Simplify the loop")
    world.land(9, {B: FILES[B]}, "Revert the use of a new API", "This reverts #7.")

    assert world.status(7)["upstream"] == "reverted"


def test_the_authors_next_attempt_is_the_reland_under_any_title(world):
    world.land(7, {A: FIX[A]}, TITLE)
    world.land(8, {A: FILES[A]}, f'Revert "{TITLE}"', "Reverts #7.")
    again = world.land(9, {A: numbered("a", l9="another way")}, "Extend live ranges, attempt 2")

    assert world.status(7)["live"] == [again]


def test_a_subjects_later_clause_reverts_lines_that_were_since_reformatted(world):
    world.land(7, {A: FIX[A]}, TITLE)
    world.land(8, {A: indent(FIX[A], "  ")}, "Indent")
    world.land(9, {A: indent(FILES[A], "  "), C: "mended\n"}, "Mend the parser; revert #7")

    assert world.status(7)["upstream"] == "reverted"


def test_a_former_owners_pr_is_upstreams_and_a_forks_is_not(world):
    world.land(5, {C: "tried\n"}, "Try a thing")
    world.land(6, {C: FILES[C]}, 'Revert "Try a thing"', "Reverts former/llvm-project#5")
    world.land(7, FIX, TITLE)
    fixes = {
        repo: world.land(n, {TEST: repo}, "Mend", f"Fixes https://github.com/{repo}/pull/7")
        for n, repo in enumerate(["former/llvm-project", "fork/llvm-project", "former/other"], 8)
    }
    world.land(11, {TEST: "old\n"}, 'Revert "Our own patch"', "Reverts fork/llvm-project#7")

    change = world.status(7)

    assert (change["upstream"], change["mentions"]) == ("landed", [])
    assert [found["commit"] for found in change["follow_ups"]] == [fixes["former/llvm-project"]]


def test_a_reworked_reland_is_shown_as_possible_and_named_by_a_refusal(world):
    world.land(7, FIX, TITLE)
    world.upstream.git("revert", "--no-edit", "HEAD")
    world.land(8, {A: numbered("a", l28="x"), B: numbered("b", l28="x")}, "Rename some variables")
    files = {A: numbered("a", l9="anew", l28="x"), B: numbered("b", l9="anew", l28="x")}
    again = world.land(9, files, "[AMDGPU] Keep copies live across loops")

    change = world.status(7)

    assert change["upstream"] == "reverted"
    assert [found["commit"] for found in change["possible_relands"]] == [again]
    assert f"possibly relanded it as {again[:12]}" in world.pick(7, status=4).message


def days_later(world, days):
    now = int(world.upstream.git("log", "-1", "--format=%ct")) + days * 86_400
    return {"GIT_AUTHOR_DATE": f"{now} +0000", "GIT_COMMITTER_DATE": f"{now} +0000"}


@pytest.mark.parametrize(("days", "state"), [(3, "reverted"), (200, "landed")])
def test_code_that_is_removed_after_months_is_not_reverted(world, days, state):
    world.land(7, FIX, TITLE)
    message = "Drop the pass\n\nNothing uses what #7 brought."
    world.upstream.commit(message, UNDO, env=days_later(world, days))

    assert world.status(7)["upstream"] == state


def test_a_squash_that_deletes_a_changes_files_reverts_it_whatever_they_hold_by_then(world):
    land = world.land(7, {"llvm/lib/New.cpp": numbered("first")}, "Add a prototype")
    world.land(8, {"llvm/lib/New.cpp": numbered("second")}, "Rewrite the prototype")
    world.land(9, {"llvm/lib/New.cpp": None}, "Remove it", f"This reverts commit {land}.")

    assert world.status(7)["upstream"] == "reverted"


def test_a_revert_that_names_nothing_and_undoes_a_part_is_a_follow_up(world):
    world.land(7, FIX, TITLE)
    part = world.land(8, {B: FILES[B]}, "Revert enabling the new pass")

    change = world.status(7)

    assert change["upstream"] == "landed"
    assert [(f["commit"], f["partial_revert"]) for f in change["follow_ups"]] == [(part, True)]


def test_a_squash_relands_each_commit_of_a_series_that_was_reverted_together(world):
    tried = {**FIX, C: numbered("c", **{f"l{n}": f"new {n}" for n in range(1, 25)})}
    first = world.land(7, tried, TITLE)
    second = world.land(8, {B: numbered("b", l5="better")}, "Reword a line")
    body = f"This reverts commit {second}.\nThis reverts commit {first}."
    world.land(9, {**UNDO, C: FILES[C]}, "Revert the unsquashed commits", body)
    stranger = {"GIT_AUTHOR_NAME": "Other", "GIT_AUTHOR_EMAIL": "other@example.invalid"}
    files = {**tried, B: numbered("b", l5="better")}
    squash = world.upstream.commit("Land it in one piece", files, env=stranger)

    assert world.status(8)["live"] == [squash]


@pytest.mark.parametrize(("days", "state"), [(1, "relanded"), (100, "reverted")])
def test_an_authors_next_commit_of_the_same_title_is_the_reland(world, days, state):
    world.land(7, FIX, TITLE)
    world.upstream.git("revert", "--no-edit", "HEAD")
    world.upstream.commit(TITLE, {A: numbered("a", l9="anew")}, env=days_later(world, days))

    assert world.status(7)["upstream"] == state


def test_a_name_near_a_defect_is_a_follow_up_only_in_the_changes_files(world):
    world.land(7, FIX, TITLE)
    body = "After #7, the port is always read."
    near = world.land(8, {B: numbered("b", l5="fixed", l20="gated")}, "Gate the port", body)
    far = world.land(9, {C: "elsewhere\n"}, "Gate the port", body)

    change = world.status(7)

    assert [found["commit"] for found in change["follow_ups"]] == [near]
    assert [found["commit"] for found in change["mentions"]] == [far]


def test_a_name_near_a_defect_is_a_mention_after_months(world):
    world.land(7, FIX, TITLE)
    message = "Gate the port\n\nAfter #7, the port is always read."
    files = {B: numbered("b", l5="fixed", l20="gated")}
    late = world.upstream.commit(message, files, env=days_later(world, 100))

    change = world.status(7)

    assert change["follow_ups"] == []
    assert [found["commit"] for found in change["mentions"]] == [late]


def test_what_names_a_pr_of_a_merged_branch_is_a_mention(world):
    upstream = world.upstream
    upstream.git("switch", "-qc", "side")
    land = world.land(7, FIX, TITLE)
    upstream.git("switch", "-q", "main")
    upstream.git("merge", "-q", "--no-ff", "-m", "Merge branch 'side'", "side")
    # The branch may be another repository's, whose #7 is not the one that this means.
    later = world.land(8, {C: "elsewhere\n"}, "Revert #7")

    change = world.status(land)

    assert (change["upstream"], change["follow_ups"]) == ("landed", [])
    assert [found["commit"] for found in change["mentions"]] == [later]


def test_what_names_the_revert_is_a_mention(world):
    world.land(7, FIX, TITLE)
    world.land(8, UNDO, f'Revert "{TITLE}"', "Reverts llvm/llvm-project#7")
    mended = world.land(9, {C: "counts\n"}, "Fix the counts after #8")

    assert [found["commit"] for found in world.status(7)["mentions"]] == [mended]


def test_a_sentence_that_says_revert_needs_over_half_of_the_lines(world):
    lines = {f"l{n}": f"new {n}" for n in range(1, 11)}
    world.land(7, {A: numbered("a", **lines)}, TITLE)
    kept = numbered("a", l8="new 8", l9="new 9", l10="new 10")
    world.land(8, {A: kept, C: "more\n"}, "Bind the tensors", "Also, revert llvm-project #7.")
    world.land(9, {B: numbered("b", l5="on")}, "Turn it on")
    other = world.land(10, {B: numbered("b", l5="auto")}, "Detect it", "Also, revert #9.")

    assert world.status(7)["upstream"] == "reverted"
    assert world.status(9)["upstream"] == "landed"
    assert [found["commit"] for found in world.status(9)["follow_ups"]] == [other]


def test_an_authors_reland_may_name_only_the_revert_and_edit_other_files(world):
    world.land(7, FIX, TITLE)
    world.land(8, UNDO, f'Revert "{TITLE}"', "Reverts llvm/llvm-project#7")
    again = world.land(
        9, {C: "anew\n"}, "Reland keeping the copy live in a loop", "It was reverted in #8."
    )

    assert world.status(7)["live"] == [again]


def test_a_few_lines_that_come_back_a_year_later_are_no_reland(world):
    world.land(7, FIX, TITLE)
    world.upstream.git("revert", "--no-edit", "HEAD")
    world.upstream.commit("Remove an unused variable", FIX, env=days_later(world, 365))

    assert world.status(7)["upstream"] == "reverted"


def test_a_reland_of_what_was_never_reverted_is_no_revert(world):
    world.land(7, {A: numbered("a", l5="-O2")}, TITLE)
    world.land(8, {A: numbered("a", l6="-O2 -g")}, f"Reland {TITLE}", "Reland PR #7 with a fix.")

    assert world.status(7)["upstream"] == "landed"


def test_a_commit_that_only_takes_a_change_back_is_its_revert_whatever_it_says(world):
    land = world.land(7, FIX, TITLE)
    world.land(8, {A: FIX[A] + "one more line\n"}, "Add a line")
    silent = world.land(9, {**UNDO, A: FILES[A] + "one more line\n"}, "Unbreak the bots")

    assert chain(world.status(7)) == [(land, "land"), (silent, "revert")]
    assert silent[:12] in world.pick(7, status=4).message


def test_a_commit_that_takes_a_change_away_among_other_work_is_its_possible_revert(world):
    world.land(7, FIX, TITLE)
    taker = world.land(8, {**UNDO, C: numbered("other")}, "Rework the pass")

    change = world.status(7)

    assert change["upstream"] == "landed"
    assert change["possible_revert"] == {
        "commit": taker,
        "pr": 8,
        "subject": "Rework the pass (#8)",
    }
    assert f"possibly  reverted in {taker[:12]}" in world.syncer("status", 7).out
    assert taker[:12] in world.pick(7).err


@pytest.mark.parametrize(
    "later",
    [{A: FILES[A] + "renamed();\n"}, {A: FILES[A], B: FILES[B] + "added();\n"}],
    ids=["rewritten", "moved"],
)
def test_lines_that_are_rewritten_or_moved_are_not_taken_away(world, later):
    world.land(7, {A: FILES[A] + "added();\n"}, TITLE)
    world.land(8, later, "Tidy up")

    change = world.status(7)

    assert (change["upstream"], change["possible_revert"]) == ("landed", None)


def test_a_fix_that_names_nothing_is_possible_if_it_edits_the_changes_own_lines(world):
    lines = {"l10": "first();\nsecond();\nthird();"}

    def edit(subject, days=0, **changed):
        lines.update(changed)
        files = {A: numbered("a", **lines)}
        return world.upstream.commit(subject, files, env=days_later(world, days))

    edit(f"{TITLE} (#7)")
    edit("Move it all down", l1="one\ntwo\nthree\nfour")
    replaces = edit("Fix a use after free", l10="first(0);\nsecond();\nthird();")
    inserts = edit("Fix a crash", l10="first(0);\nsecond();\nguard();\nthird();")
    edit("Fix the printer", l25="other lines")
    edit("Rename an argument", l10="first(0);\nsecond(x);\nguard();\nthird();")
    edit("Fix it much later", days=9, l10="first(0);\nsecond(x);\nguard();\nthird(0);")

    assert [fix["commit"] for fix in world.status(7)["possible_fixes"]] == [replaces, inserts]


@pytest.mark.parametrize("subject", ['Revert "Keep it (#7) (#8)', 'Revert "Keep it (#… (#8)'])
def test_a_revert_whose_title_lost_its_closing_quote_keeps_its_own_number(world, subject):
    land = world.land(7, FIX, "Keep it")
    revert = world.upstream.commit(f"{subject}\n\nThis reverts commit {land}.", UNDO)

    assert chain(world.json("status", 8, "--offline").json["changes"][0])[-1] == (revert, "revert")


def test_the_reland_of_a_change_with_a_similar_title_is_not_this_ones(world):
    for number, line in ((1, "l5"), (2, "l20")):
        world.land(number, {A: numbered("a", **{line: "edit"})}, f"Fold the adds, part {number}")
        world.upstream.git("revert", "--no-edit", "HEAD")
    world.land(3, {A: numbered("a", l20="edit")}, 'Reapply "Fold the adds, part 2 (#2)"')

    assert world.status(1)["upstream"] == "reverted"
