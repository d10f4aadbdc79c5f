"""`check`, `propose`, `land` and `bisect` on a branch that moves the base."""

from itertools import pairwise

import pytest

from tests.support.bumps import PIN, bump, pick, pinning_by_text
from tests.support.repos import numbered
from tests.support.review import builds, checking, configure, edit, revert
from tests.support.validation import toml
from tests.support.world import PREFIX, A, B, C


def problems(world, span="fix"):
    return [(p["rule"], p["message"]) for p in world.json("check", span, status=1).json["problems"]]


@pytest.mark.parametrize("path", ["mlir/x", f"{PREFIX}/{B}"])
def test_an_edit_hidden_in_the_merge_is_found(any_world, path):
    world = any_world
    world.land(1, edit(A, l5="one"))
    bump(world)
    world.fork.git("checkout", "-q", "fix")
    world.fork.write({path: "hidden\n"})
    world.fork.git("add", path)
    world.fork.git("commit", "-q", "--amend", "--no-edit")

    [(rule, message)] = problems(world)

    assert rule == "sync"
    assert path.removeprefix(f"{world.prefix}/") in message


def test_a_merge_cannot_pass_other_commits_off_as_upstreams(bare_world):
    world = bare_world.clone()
    world.fork.git("checkout", "-qb", "side")
    side = world.patch("Not upstream's", edit(A, l5="ours"))
    world.fork.git("checkout", "-qb", "fix", "develop")
    world.fork.git("merge", "-q", "--no-ff", "-m", f"Bump\n\nUpstream-Base: {side}", "side")

    assert "not on the base's branch" in problems(world)[0][1]


def test_split_does_not_advise_rebasing_a_bump(world):
    world.land(1, edit(A, l5="one"))
    bump(world)

    assert "Propose it whole" in world.json("split", "fix", status=4).message


def test_a_reverted_pick_that_survives_a_stock_pull_is_found(world):
    gone = world.land(1, edit(A, l5="one"))
    survivor = pick(world, 1)
    revert(world, gone)
    world.land(2, edit(B, l5="two"))
    world.fork.git("checkout", "-qb", "fix")
    world.sync()

    [(rule, message)] = problems(world)

    assert (rule, survivor[:12] in message) == ("reverted", True)


def test_the_pull_request_gives_the_account_and_lands_by_a_merge(world, hub):
    configure(world, '[propose]\nmerge = "rebase"\n')
    old = world.upstream.sha()
    world.land(1, edit(A, l5="one"), title="Absorbed")
    pick(world, 1)
    world.patch("[EXTERNAL] Stays, says @someone", edit(B, l25="ours"))
    world.patch("[EXTERNAL] Clashes", edit(C, l5="ours"))
    hub.push("develop")
    doomed = world.land(2, {"mlir/x": "two\n"}, title="Doomed")
    new = world.land(3, edit(C, l5="theirs"))
    revert(world, doomed)
    bump(world, new, status=3).worktree.write({world.place(C): numbered("c", l5="both")})
    world.json("continue")
    world.json("validate", "fix")

    proposal = world.json("propose", "fix").json

    assert proposal["title"] == f"[UPSTREAM] Bump llvm/llvm-project to {new[:12]}"
    paragraphs = proposal["body"].split("\n\n")
    lists = dict(pairwise(paragraphs))
    assert "merge commit or a fast-forward" in paragraphs[0]
    assert (
        f"[3 commits](https://redirect.github.com/llvm/llvm-project/compare/{old}...{new})"
        in lists["## Motivation"]
    )
    assert "Absorbed" in lists["Dropped:"]
    assert "Stays, says `@someone`" in lists["Kept:"]
    assert "Clashes" in lists["Refreshed by hand:"]
    assert "Doomed" in lists["Upstream reverts these commits of the new base later:"]
    assert world.json("land", proposal["pr"]).json["method"] == "merge"


@pytest.mark.exhaustive
def test_a_body_with_hundreds_of_patches_stays_under_the_limit(bare_world):
    world = bare_world.clone()
    world.fork.pad(f"Patch {n} " + "*" * 190 for n in range(170))
    world.land(1, edit(A, l5="one"))
    bump(world)

    body = world.json("propose", "fix", "--dry-run", "--offline").json["body"]

    assert len(body) < 65_536
    assert "Left out for length" in body


def culprit(world):
    [finding] = world.json("bisect", "fix", "--arch", "gfx950").json["findings"]
    return finding["culprit"], finding["suspects"][0]["upstream"]


@pytest.mark.rest_exhaustive
def test_bisect_finds_the_upstream_commit(any_world):
    """The case needs the fork's patch, so each commit has to be tried with it."""
    world = any_world
    script = f"grep -q needed {world.place(C)} && ! grep -q BROKEN {world.place(A)} && echo fine"
    configure(
        world,
        validating='[build]\ncommands = [["sh", "-c", "echo >> {fork}/../builds"]]\n'
        + checking(script),
    )
    world.patch("[EXTERNAL] Needed", edit(C, l25="needed"))
    world.upstream.pad(f"Before {n}" for n in range(20))
    broken = world.land(7, edit(A, l5="BROKEN"))
    world.upstream.pad(f"After {n}" for n in range(9))
    bump(world)

    assert culprit(world) == (broken, True)
    assert builds(world) <= 7


@pytest.mark.exhaustive
def test_bisect_builds_with_the_fixes_that_the_new_base_needs(world):
    api = f"cmp -s mlir/x {PREFIX}/mlir/x"
    build = f"[build]\ncommands = {toml([['sh', '-c', api]])}\n"
    configure(world, validating=build + checking(f"! grep -q BROKEN {world.place(A)} && echo fine"))
    world.land(1, {"mlir/x": "a new API\n"})
    world.land(2, edit(B, l5="two"))
    broken = world.land(3, edit(A, l5="BROKEN"))
    world.land(4, edit(C, l5="four"))
    bump(world)
    world.fork.git("checkout", "-q", "fix")
    world.fork.commit("Follow the API", {"mlir/x": "a new API\n"})

    assert culprit(world) == (broken, True)


@pytest.mark.exhaustive
def test_bisect_blames_the_bump_itself_for_a_patch_that_it_lost(world):
    configure(
        world,
        validating='[build]\ncommands = [["true"]]\n'
        + checking(f"grep -q needed {world.place(C)} && echo fine"),
    )
    needed = world.patch("[EXTERNAL] Needed", edit(C, l25="needed"))
    world.land(1, edit(A, l5="one"))
    bump(world, "--drop", needed)

    assert culprit(world) == (world.fork.sha("fix"), False)


def test_bisect_moves_a_pin(bare_world):
    world = pinning_by_text(bare_world)
    fetch = f"git -C {{pin_url}} show {{pin}}:{A} > {{build}}/a"
    build = f"[build]\ncommands = {toml([['sh', '-c', fetch]])}\n"
    configure(world, validating=build + checking("! grep -q BROKEN build/a && echo fine"))
    world.land(1, edit(B, l5="one"))
    broken = world.land(2, edit(A, l5="BROKEN"))
    newest = world.land(3, edit(C, l5="three"))
    bump(world)

    assert culprit(world) == (broken, True)
    assert world.fork.read("fix", PIN) == f"{newest}\n"
