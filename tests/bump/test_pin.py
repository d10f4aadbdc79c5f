import json

import pytest

from tests.support.bumps import MODULE, PIN, bump, carried, fates, pinning, pinning_by_text
from tests.support.review import edit, revert
from tests.support.world import A, B, C, syncer

INFO, BUILD_INFO = "cmake/llvm-info.json", "cmake/llvm-build-info.json"
SUM = "c0ffee00" * 8


def info(commit, **more):
    return json.dumps({"llvm_hash": commit, "build_number": 1, **more}, indent=2) + "\n"


@pytest.mark.parametrize(
    ("form", "key"),
    [
        ("SHA\n", ""),
        ("SHA", ""),
        ("\ufeff# Before this it was OTHER\r\n\r\n  SHA  # main\r\n", ""),
        ('\ufeff{"was":"OLD",\r\n\t"llvm_hash" :  "SHA", "x": "OTHER", "é": 1.0}', "llvm_hash"),
        ('{"a": {"llvm_hash": "OLD"}, "b": {"llvm_hash": "SHA"}}', "b.llvm_hash"),
    ],
)
def test_only_the_hash_changes(bare_world, form, key):
    old = bare_world.upstream.sha()
    form = form.replace("OLD", old).replace("OTHER", "a" * 40)
    keys = f'pin_file = "{PIN}"\n' + (f'pin_key = "{key}"' if key else "")
    world = pinning(bare_world, {PIN: form.replace("SHA", old.upper())}, keys)
    new = world.land(1, edit(A, l5="one"))

    bump(world)

    assert world.fork.read("fix", PIN) == form.replace("SHA", new)
    assert world.fork.git("diff", "--name-only", "develop", "fix") == PIN


@pytest.mark.parametrize(
    ("text", "key", "cause"),
    [
        ("abc1234\n", "", "one whole SHA"),
        ("a" * 40 + "\n" + "b" * 40, "", "holds 2"),
        ('{"llvm": 1}', "llvm_hash", "no key llvm_hash"),
        ('{"llvm_hash": "main"}', "llvm_hash", "not a whole SHA"),
        ("[", "llvm_hash", "is not JSON"),
        (("a" * 40).encode("utf-16"), "", "UTF-8"),
        (None, "", "no file"),
    ],
)
def test_a_pin_that_cannot_be_read(bare_world, text, key, cause):
    keys = f'pin_file = "{PIN}"\npin_key = "{key}"'

    assert cause in pinning(bare_world, {PIN: text}, keys).json("status", status=2).message


def test_it_moves_to_the_earliest_commit_that_holds_them_live(bare_world):
    world = pinning_by_text(bare_world)
    first = world.land(1, edit(A, l5="one"), title="Fold")
    world.land(2, edit(B, l5="two"))
    undone = revert(world, first)
    assert "no commit holds it live" in bump(world, "--to-include", 1, status=4).message
    reland = revert(world, undone)
    world.land(3, edit(C, l5="three"))
    assert (world.status(1)["fork"], world.status(1)["next"]) == (
        "absent",
        "syncer bump --to-include 1",
    )
    assert "syncer bump --to-include 1" in world.pick(1, status=2).message

    bump(world, "--to-include", "1,2")

    assert world.fork.read("fix", PIN) == f"{reland}\n"
    states = world.json("status", 1, 2, 3, "--branch", "fix").json["changes"]
    assert [change["fork"] for change in states] == ["base", "base", "absent"]
    assert not bump(world, "--to-include", 2).json["moved"]


def test_it_does_not_stop_between_a_revert_and_its_reland(bare_world):
    held = bare_world.land(1, edit(A, l5="one"))
    world = pinning_by_text(bare_world)
    undone = revert(world, held)
    world.land(2, edit(B, l5="two"))
    reland = revert(world, undone)

    assert bump(world, "--to-include", 1, 2).json["target"] == reland


@pytest.mark.parametrize(
    ("text", "key", "status"),
    [
        ('{"llvm": {"hash": "SHA"}, "llvm_sha256sum": "SUM"}', "llvm.hash", 4),
        ('{"hash": "SHA", "url": "llvm-SHORT.tar.gz"}', "hash", 4),
        ("SHA\nSUM\n", "", 4),
        ('{"llvm": {"hash": "SHA"}, "cuda": {"sha256": "SUM"}}', "llvm.hash", 0),
    ],
)
def test_what_would_go_stale(bare_world, text, key, status):
    old = bare_world.upstream.sha()
    text = text.replace("SHA", old).replace("SHORT", old[:8]).replace("SUM", SUM)
    world = pinning(bare_world, {PIN: text}, f'pin_file = "{PIN}"\npin_key = "{key}"')
    world.land(1, edit(A, l5="one"))

    bump(world, status=status)

    assert world.fork.has("fix") == (status == 0)


def test_checksums_never_go_stale(bare_world):
    old = bare_world.upstream.sha()
    files = {INFO: info(old, sha256sum={"ubuntu-x64": SUM}), BUILD_INFO: info(old)}
    world = pinning(bare_world, files, f'pin_file = "{INFO}"\npin_key = "llvm_hash"')
    new = world.land(1, edit(A, l5="one"))
    assert "pin_build_file" in bump(world, status=4).message

    syncer(
        "init", "--preset", "triton", "--force", "--url", world.upstream.path, "-C", world.fork.path
    )
    bump(world, "--offline")

    assert [world.fork.read("fix", name) for name in files] == [files[INFO], info(new)]
    world.json("check", "fix")
    world.merge_picks()
    assert world.status(1)["fork"] == "absent"
    world.fork.commit("Use it", {INFO: files[INFO].replace(old, new)})
    assert (
        "old checksums"
        in world.json("check", "HEAD^..HEAD", status=1).json["problems"][0]["message"]
    )


def with_a_fork_of_llvm(world):
    """A submodule that points at two picks, the second on top of the first, and a revert."""
    early = world.land(9, edit(C, l5="nine"))
    llvm = world.upstream.clone(world.root / "llvm")
    world.land(1, edit(A, l5="one"))
    world.land(2, edit(A, l5="two"))
    world.land(3, edit(B, l5="three"))
    llvm.git("fetch", "-q")
    llvm.git("cherry-pick", "-x", "origin/main~2", "origin/main~1")
    llvm.git("revert", "--no-edit", early)
    modules = f'[submodule "llvm"]\n\tpath = {MODULE}\n\turl = ../llvm\n'
    pinning(world, {".gitmodules": modules, MODULE: llvm.sha()}, f'pin_file = "{MODULE}"')
    return llvm


def test_a_pin_into_a_fork_that_carries_picks(bare_world):
    world = bare_world
    llvm = with_a_fork_of_llvm(world)

    states = [change["fork"] for change in world.json("status", 1, 2, 3, 9).json["changes"]]

    assert states == ["picked", "picked", "absent", "reverted"]
    assert fates(carried(world)) == [("pick", "drop"), ("pick", "drop"), ("local", "keep")]
    bump(world, "--to-include", 3, "--drop", llvm.sha())
    assert world.fork.git("ls-tree", "fix", MODULE).split()[:3] == [
        "160000",
        "commit",
        world.upstream.sha(),
    ]


@pytest.mark.exhaustive
def test_a_pin_moves_to_the_forks_next_commit(bare_world):
    world = bare_world
    llvm = with_a_fork_of_llvm(world)
    llvm.git("rebase", "-q", "--onto", "origin/main", "HEAD^")

    newest = llvm.sha()
    llvm.git("checkout", "-qb", "older", "origin/main~4")
    assert "only moves forward" in bump(world, llvm.commit("Older", {B: "b\n"}), status=4).message
    world.configure(f'[base]\nurl = "{llvm.path}"\nbranch = "integrate"\n')
    llvm.git("checkout", "-qb", "integrate", newest)

    bump(world, "integrate")

    assert world.fork.sha(f"fix:{MODULE}") == llvm.sha()
    assert world.json("check", "fix").json["warnings"] == []


@pytest.mark.parametrize(
    ("preset", "name"), [("triton", PIN), ("llvm", PIN), ("iree", MODULE), ("llvm", MODULE)]
)
def test_init_finds_the_pin(bare_world, preset, name):
    commit = bare_world.upstream.sha()
    modules = {".gitmodules": f'[submodule "x"]\npath = {MODULE}\nurl = ../upstream\n'}
    world = pinning(bare_world, {name: commit, **(modules if name == MODULE else {})}, "")

    made = world.json("init", "--preset", preset, "--force", "--url", world.upstream.path).json

    assert (made["layout"], made["base"]) == ("pin", commit)
    assert world.json("carried").json["base"] == commit
