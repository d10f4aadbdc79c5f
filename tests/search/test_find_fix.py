"""`find-fix` on a program whose one case is a line of shell about its source."""

import pytest

from syncer.search.ranking import odds_by_rank
from syncer.search.trials import turning_point
from tests.support import llvm
from tests.support.bumps import keeping_files, pinning_by_text
from tests.support.kernels import shorten_builtin
from tests.support.repos import Script, numbered
from tests.support.review import builds, configure, edit, revert
from tests.support.schedule import assert_writes_nothing, run
from tests.support.validation import toml, tools
from tests.support.world import TEST, A, B, C, require

CURED = "has CURE"
COUNTED = "echo >> {fork}/../builds; ! grep -rs BROKEN external llvm"


def failing(world, unless=CURED, build=COUNTED, extra=""):
    """Give the fork a case that fails with a message about widgets, `unless` a condition holds."""
    script = (
        f'has() {{ grep -rqs "$1" external llvm build/llvm-project/llvm; }}; '
        f"if {unless}; then echo fine; "
        "else echo 'error: the widget is wrong'; exit 1; fi # {arch}"
    )
    validating = (
        f"[build]\ncommands = {toml([['sh', '-c', build]])}\n"
        f'[validator.check]\nkind = "command"\nrun = {toml(["sh", "-c", script])}\n'
        'pattern = "fine"\n'
    )
    configure(world, extra, ["gfx942"], validating)


def land_others(world, numbers, title="Fix the widget again"):
    """PRs that cure nothing. By default they sound as if they would."""
    for number in numbers:
        world.land(number, {f"llvm/lib/other{number}.cpp": f"int other{number};\n"}, title)


def find(world, *args, status=0):
    return world.json("find-fix", "--branch", "fix", *args, status=status).json


def prs(found):
    return [fix["pr"] for fix in found["fixes"]]


def picked(found):
    return [step["pr"] for step in found["steps"]]


def test_the_change_that_sounds_like_the_failure_is_proved_by_one_build(any_world):
    world = any_world
    land_others(world, range(1, 6), "Fix a gadget")
    cure = world.land(6, edit(A, l5="CURE"), "Fix a wrong widget")
    land_others(world, range(7, 12), "Fix a gadget")
    failing(world)

    found = find(world)

    [fix] = found["fixes"]
    assert (fix["commit"], fix["pr"], fix["subject"]) == (cure, 6, "Fix a wrong widget (#6)")
    assert (found["builds"], builds(world)) == (2, 2)  # the fork, and the fork with the fix
    assert "Upstream-Cures: check on gfx942\n" in world.fork.message("fix")
    assert len(world.picks()) == 1
    against = world.json("validate", "fix", "--against", "develop").json["against"]
    assert [change["change"] for change in against["changes"]] == ["fixed"]
    assert (prs(again := find(world)), again["builds"], len(world.picks())) == ([6], 0, 1)
    world.assert_sound()


def test_cures_that_only_work_together_are_both_found_and_nothing_else_is_taken(world):
    land_others(world, range(1, 4))
    world.land(4, edit(A, l5="ONE"), "Tidy")
    land_others(world, range(5, 8))
    world.land(8, edit(B, l5="TWO"), "Tidy up")
    failing(world, "has ONE && has TWO")

    assert picked(found := find(world)) == prs(found) == [4, 8]


def test_a_cure_comes_in_its_live_version_with_its_prerequisites_but_no_tests_that_conflict(world):
    world.land(1, edit(A, l5="first"), "Prepare")
    world.land(2, {TEST: numbered("t", l3="2")}, "Test")
    files = edit(A, l5="first", l6="CURE") | {TEST: numbered("t", l3="3")}
    revert(world, world.land(3, files, "Fix the widget"))
    live = world.land(4, files | edit(B, l1="better"), 'Reland "Fix the widget (#3)"')
    failing(world)

    found = find(world)

    assert ([fix["commit"] for fix in found["fixes"]], picked(found)) == ([live], [1, 4])
    assert f"excluded {TEST}" in world.fork.message("fix")


def test_a_prerequisite_that_is_the_real_cure_is_taken_alone(world):
    world.land(1, edit(A, l5="CURE"), "Tidy")
    world.land(2, edit(A, l5="CURE", l6="more"), "Fix the wrong widget")
    failing(world)

    assert picked(find(world)) == [1]


def test_what_does_not_compile_is_set_aside_or_given_what_it_needs(bare_world):
    world, header, user = bare_world, "llvm/lib/a.h", "llvm/lib/user.c"
    require("cc")
    world.upstream.commit("Add C", {header: "enum { One };\n", user: '#include "a.h"\n'})
    world.clone()
    world.land(1, {header: "enum { One };\nenum { Two };\n"}, "Tidy")
    world.land(2, {user: '#include "a.h"\nint CURE = Two;\n'}, "Fix the wrong widget")
    world.land(3, {"llvm/lib/bad.c": "int bad = Nowhere;\n"}, "Fix the wrong widget, error")
    failing(world, build="cc -fsyntax-only llvm/lib/*.c")

    found = find(world)

    assert (prs(found), picked(found)) == ([2], [1, 2])


@pytest.fixture
def no_guesses(monkeypatch):
    """As if the cure were ranked too low to be tried."""
    monkeypatch.setattr("syncer.search.cures._GROUPS", ())


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize("layout", ["vendor", "clone"])
def test_bisection_steps_over_what_does_not_build_and_finds_each_part_of_a_cure(
    bare_world, no_guesses, layout
):
    world = getattr(bare_world, layout)()
    world.patch("Ours", edit(C, l20="OURS"))
    world.land(1, edit(A, l5="ONE"))
    world.land(2, {"llvm/lib/x.cpp": "BROKEN\n"})
    land_others(world, [3])
    world.land(4, {"llvm/lib/x.cpp": "mended\n"})
    world.land(5, edit(B, l5="TWO"))
    land_others(world, [6])
    failing(world, "has ONE && has TWO && has OURS")

    ran = world.json("find-fix", "--branch", "fix")

    assert picked(ran.json) == [1, 5]
    assert "Bisecting upstream's 6 commits takes about 4 builds" in ran.err


def test_bisection_goes_on_past_a_cure_that_upstream_took_back(world, no_guesses):
    land_others(world, [1])
    first = world.land(2, edit(A, l5="CURE"))
    land_others(world, [3, 4])
    revert(world, first)
    world.land(5, edit(B, l5="CURE another way"), "Something else")
    failing(world)

    assert picked(find(world)) == [5]


def test_a_cure_with_too_many_prerequisites_rests_on_the_commits_that_edit_its_files(
    world, no_guesses
):
    for number in (1, 2, 3):
        world.land(number, edit(A, l5=f"version {number}"))
    land_others(world, [4])
    world.land(5, edit(A, l5="version 3", l20="not needed"))
    world.land(6, edit(A, l5="CURE", l20="not needed"))
    failing(world, extra="[pick]\nmax_prerequisites = 1\n")

    found = find(world)

    assert (prs(found), picked(found), found["fixes"][0]["rests_on"]) == ([6], [1, 2, 3, 6], 3)
    world.json("validate", "fix")


def test_a_cure_that_does_not_build_alone_rests_on_the_shortest_start_of_history(world, no_guesses):
    land_others(world, [1])
    mistake = world.land(2, edit(C, l5="mistake"))
    world.land(3, edit(B, l5="SUPPORT"))
    revert(world, mistake)
    land_others(world, [4])
    world.land(5, edit(A, l5="CURE"))
    failing(world, build="! grep -rqs CURE external || grep -rqs SUPPORT external")

    ran = world.syncer("find-fix", "--branch", "fix")

    assert "rests on 2 earlier commits" in ran.out
    assert len(world.picks()) == 3  # 1, 3 and 5
    world.json("validate", "fix")


def test_a_cure_can_rest_on_how_upstream_resolved_a_merge(world, no_guesses):
    upstream = world.upstream
    upstream.git("checkout", "-qb", "release")
    upstream.commit("On the release", edit(A, l5="release"))
    upstream.git("checkout", "-q", "main")
    world.land(1, edit(A, l5="main"))
    upstream.git("merge", "--no-commit", "-s", "ours", "release")
    merge = upstream.commit("Merge the release", edit(A, l5="both"))
    world.land(2, edit(A, l5="both, and CURE"))
    failing(world)

    found = find(world)

    assert (picked(found), found["steps"][1]["commit"]) == ([1, None, 2], merge)
    world.json("check", "fix")


def test_a_bisection_finds_a_likely_commit_sooner_and_any_other_soon_enough():
    commits = range(300)
    odds, steps = odds_by_rank([200, 17, 90], commits), {}
    for cure in commits:
        asked = []

        def holds(place, cure=cure, asked=asked):
            asked.append(place)
            return place >= cure

        assert turning_point(-1, 299, holds, odds=odds) == range(cure, cure + 1)
        steps[cure] = len(asked)

    assert steps[200] <= 3
    assert max(steps.values()) <= 12


def test_without_a_fix_upstream_there_is_no_branch_and_reduce_is_offered(world):
    land_others(world, range(1, 4))
    world.land(4, edit(A, l5="CURE"))
    failing(world)

    found = find(world, "--to", "3", status=1)

    assert (found["fixes"], found["failures"][0]["fails_at_tip"]) == ([], True)
    assert "syncer reduce --output" in found["error"]["message"]
    assert not world.fork.has("fix")


def test_the_forks_own_patch_is_named_if_it_is_the_cause(world):
    world.patch("Harmless", edit(A, l20="ours"))
    culprit = world.patch("Harmful", edit(B, l20="POISON"))
    world.patch("Harmless too", edit(C, l20="ours"))
    land_others(world, [1])
    failing(world, "! has POISON")

    found = find(world, status=1)

    assert found["failures"][0]["caused_by"] == [{"commit": culprit, "subject": "Harmful"}]
    assert culprit[:12] in found["error"]["message"]


def test_each_case_gets_its_own_cure_and_a_change_that_skips_one_is_no_fix(world):
    world.land(1, edit(A, l5="SKIP"), "Fix first")
    world.land(2, edit(B, l5="FIRST"), "Tidy")
    world.land(3, edit(C, l5="SECOND"), "Fix second")
    script = """
        has() { grep -rqs "$1" external; }
        case_() { printf '<testcase name="%s">%s</testcase>' "$1" "$2"; }
        {
          echo '<testsuite>'
          if has SKIP; then case_ first '<skipped/>'
          else case_ first "$(has FIRST || echo '<failure/>')"; fi
          case_ second "$(has SECOND || echo '<failure/>')"
          echo '</testsuite>'
        } > {junit}"""
    validating = f'[validator.check]\nkind = "command"\nrun = {toml(["sh", "-c", script])}\n'
    configure(world, validating=validating)

    found = find(world)

    assert {fix["pr"]: fix["cases"] for fix in found["fixes"]} == {
        2: ["check: first"],
        3: ["check: second"],
    }
    assert [commit["pr"] for commit in found["failures"][0]["hidden_by"]] == [1]


def test_a_search_that_is_cut_short_goes_on_from_its_stored_results(world):
    land_others(world, range(1, 6))
    world.land(6, edit(A, l5="CURE"), "Tidy")
    failing(world)

    cut = find(world, "--max-builds", "3", status=1)
    assert (cut["builds"], builds(world), world.fork.has("fix")) == (3, 3, False)
    found = find(world)

    assert (prs(found), builds(world)) == ([6], 3 + found["builds"])
    assert world.json("find-fix").json["builds"] == 0


def test_the_pull_request_says_which_case_a_pick_cures(world, hub):
    world.land(1, edit(A, l5="CURE"))
    failing(world)
    find(world)

    assert "cures `check on gfx942`" in world.json("propose", "fix", "--dry-run").json["body"]


def test_nothing_is_searched_when_no_case_fails_or_the_fork_does_not_build(world):
    failing(world, "true")
    assert find(world)["fixes"] == []
    failing(world, build="false")
    assert "does not build" in find(world, status=1)["error"]["message"]
    failing(world)
    assert "--to takes one" in find(world, "--to", "1..2", status=2)["error"]["message"]


@pytest.mark.exhaustive
def test_a_run_proposes_the_cure_of_an_inherited_failure_once(world, hub, monkeypatch):
    shape = "-F 1 --layout NHWC -n 1 -c 4 -H 3 -W 3 -k 4 -y 1 -x 1 --form direct"
    shorten_builtin(monkeypatch, f"conv {shape}", f"convint8 {shape}")
    llc = (
        '#!/bin/sh\nfor word; do case $word in *.ll) grep -qs "load i8" "$word" && '
        '! grep -rqs CURE "${0%/*}/../external" && { echo "LLVM ERROR: i8"; exit 1; };; esac\n'
        f'done; exec {tools(22)}/llc "$@"\n'
    )
    world.fork.commit("A compiler", {"llc": Script(llc)})
    world.fork.git("push", "-q", "origin", "develop")
    land_others(world, [1], "Fix an i8 error")
    world.land(2, edit(A, l5="CURE"))
    build = '[build]\ncommands = [["sh", "-c", "echo >> {fork}/../builds; cp llc build"]]\n'
    schedule = "[schedule]\nfind_fixes = true\nmax_fix_builds = 2\n"
    configure(world, schedule, ["gfx1030"], build)

    first = run(world).json
    assert first["branches"] == []
    assert "max_fix_builds" in first["asides"][0]["reason"]
    [branch] = world.json("run").json["branches"]
    assert (branch["branch"], branch["state"]) == ("syncer/auto/cure-2", "open")

    [pull] = hub.tracker.pulls
    assert "cures `conv on gfx1030: convint8" in pull.body
    assert_writes_nothing(world, hub)


@pytest.mark.exhaustive
@pytest.mark.parametrize("groups", [(1, 4), ()], ids=["picking", "bisecting"])
@pytest.mark.parametrize("layout", ["fork of LLVM", "files", "bare"])
def test_a_pin_gets_its_cure_or_else_the_bump_that_brings_it(
    bare_world, monkeypatch, layout, groups
):
    monkeypatch.setattr("syncer.search.cures._GROUPS", groups)
    world, table = bare_world, ""
    (keeping_files if layout == "files" else pinning_by_text)(world)
    if layout == "fork of LLVM":
        table = f'[base]\nurl = "{world.upstream.clone(world.root / "llvm.git", "--bare").path}"\n'
    land_others(world, [1])
    world.land(2, edit(A, l5="CURE"))
    land_others(world, [3], "Tidy")
    failing(world, build="test -d {llvm}", extra=table)

    if layout == "bare":
        assert "syncer bump --to-include" in find(world, status=1)["error"]["message"]
        return
    assert picked(find(world)) == [2]
    world.json("validate", "fix")
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2099-01-01T00:00:00Z")
    assert world.json("find-fix").json["builds"] == 0


@pytest.mark.exhaustive
def test_a_lit_test_is_cured_by_the_compiler_and_not_by_losing_its_run_line(bare_world):
    test, passing = f"{llvm.TESTS}/old.ll", "; RUN: llc --version\n"
    wants_waits = llvm.checking_for("s_waitcnt vmcnt(0) expcnt(0) lgkmcnt(0)", passing)
    world = llvm.add_llvm(bare_world, {test: wants_waits}).vendor()
    llvm.configure(world, f'[validator.lit]\npaths = ["{test}"]\n', ["lit"])
    world.land(1, {test: wants_waits.replace(llvm.RUN, "")}, "Fix old.ll, which lacks a waitcnt")
    world.land(2, llvm.MORE_WAITS)

    found = find(world)

    assert (prs(found), found["failures"][0]["hidden_by"][0]["pr"]) == ([2], 1)
