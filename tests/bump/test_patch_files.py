"""A pin with a directory of patch files. GNU patch and `git am` say what the files mean."""

import difflib
import re

import pytest

from tests.support.bumps import (
    PATCHES,
    PIN,
    PinnedFork,
    bump,
    carried,
    keeping_files,
    patch_files,
    patched_checkout,
)
from tests.support.repos import Link, Script, numbered
from tests.support.review import checking, configure, edit, tracking
from tests.support.schedule import assert_writes_nothing, run
from tests.support.validation import toml
from tests.support.world import FILES, TEST, A, B, C

exhaustive = pytest.mark.exhaustive
HEADER = (
    "Description: Keep our own line\n It was hard to find.\nAuthor: Ann <ann@example.invalid>\n\n"
)
NEEDS_OURS = "grep -q needed build/source && ! grep -q BROKEN build/source && echo fine"
BAZEL = "third_party/llvm/workspace.bzl"


@pytest.fixture
def world(bare_world):
    return bare_world


def diff(files, sides=("a/", "b/"), before=FILES):
    """A plain diff from the first upstream commit's files to these."""
    return "".join(
        line
        for path, text in files.items()
        for line in difflib.unified_diff(
            before[path].splitlines(True), text.splitlines(True), *(side + path for side in sides)
        )
    )


def mail(world, commit, count=1):
    return world.upstream.raw("format-patch", "--stdout", f"-{count}", commit)


def source(world, path, revision="fix"):
    return (patched_checkout(world, revision).path / path).read_text()


def findings(world, status=0):
    checked = world.json("check", "fix", status=status).json
    return [finding["message"] for finding in checked["problems"] + checked["warnings"]]


def by_file(world):
    return {p["file"]: (p["kind"], p["pr"], p["next"]) for p in carried(world)["patches"]}


def test_a_file_is_known_by_its_header_its_name_or_its_content(world):
    base = world.upstream.sha()
    one = world.land(1, edit(A, l5="one"))
    world.land(2, edit(B, l5="two", l6="and", l7="more"))
    world.land(3, edit(C, l5="three"))
    files = {
        "a-mail.patch": mail(world, one),
        # Its content alone would not do, as a line is missing.
        "b-pr-2.patch": diff(edit(B, l5="two", l6="and")),
        "c.diff": diff(edit(C, l5="three"), sides=("", "")),
        "d-own.diff": HEADER + diff(edit(TEST, l5="ours")),
        "empty.patch": "Do not delete this, even if it is empty.\n",
        "README": "no patch\n",
    }
    keeping_files(world, files, pin={PIN: base})

    assert by_file(world) == {
        "a-mail.patch": ("pick", 1, "drop"),
        "b-pr-2.patch": ("pick", 2, "drop"),
        "c.diff": ("pick", 3, "drop"),
        "d-own.diff": ("local", None, "keep"),
    }
    changes = world.json("status", 1, 2, 3).json["changes"]
    assert [change["fork"] for change in changes] == ["picked"] * 3
    assert "a-mail.patch" in changes[0]["fork_evidence"]

    bump(world)

    assert sorted(patch_files(world)) == ["README", "d-own.diff", "empty.patch"]
    assert len(world.picks()) == 1
    assert findings(world) == []
    world.assert_sound()
    assert not (world.fork.path / ".git/syncer/pinned").exists()


def test_each_pick_is_a_file_that_git_am_takes_and_a_commit(world):
    keeping_files(world, {"0007-Own.patch": diff(edit(C, l5="ours"))})
    base = world.upstream.sha()
    author = {"GIT_AUTHOR_NAME": "Zoë O'Neil, Jr", "GIT_AUTHOR_EMAIL": "zoe@example.invalid"}
    files = {**edit(A, l5="one"), "llvm/new dir/ü.sh": Script("x"), "llvm/l": Link("a"), B: None}
    body = f"It was:\n\n{diff(edit(TEST, l1='quoted'))}"
    one = world.upstream.commit(f"Fix it (#1)\n\n{body}", files, author)
    two = world.land(2, edit(A, l5="two"), title="Fix it again")

    steps = world.pick(1, 2).json["steps"]

    assert [step["fork_commit"] for step in steps] == world.picks()
    names = ["0008-Fix-it.patch", "0009-Fix-it-again.patch"]
    assert sorted(patch_files(world)) == ["0007-Own.patch", *names]
    checkout = patched_checkout(world)
    checkout.git("add", "-A")
    assert checkout.git("diff", "--cached", "--name-only", two) == C
    checkout.git("reset", "-q", "--hard", base)
    checkout.git("am", stdin=b"".join(patch_files(world)[name] for name in names))
    assert checkout.sha("HEAD^{tree}") == world.upstream.sha(f"{two}^{{tree}}")
    who = ("log", "-1", "--format=%an %ae %ad")
    assert checkout.git(*who, "HEAD^") == world.upstream.git(*who, one)
    assert f"(cherry picked from commit {one})" in checkout.message("HEAD^")
    assert findings(world) == []
    assert world.pick(1, 2).actions == ["skip", "skip"]


def test_a_bump_rewrites_only_the_diffs_that_no_longer_apply(world):
    quilts = ("llvm.orig/", "llvm/")
    moved = diff(edit(A, l20="ours"), quilts)
    files = {
        "series": "# Ours\nz/moved.diff\n\n# Theirs\npicked.diff\nstale.diff -p0 # why\n#off.diff",
        "z/moved.diff": moved,
        "picked.diff": diff(edit(TEST, l5="one")),
        "stale.diff": HEADER + diff({**edit(B, l10="ours"), **edit(C, l9="ours")}, ("", "")),
        "off.diff": "--- nonsense",
    }
    keeping_files(world, files)
    before = patch_files(world, "develop")
    world.land(1, edit(TEST, l5="one"))
    world.land(2, {**edit(A, l1="new\nlines"), **edit(B, l7="context")})

    bump(world)

    after = patch_files(world)
    assert after.pop("series") == before["series"].replace(b"picked.diff\n", b"")
    stale = after.pop("stale.diff").decode()
    assert stale.startswith(HEADER) and " context\n" in stale
    assert stale.endswith(diff(edit(C, l9="ours"), ("", "")))
    assert after == {name: before[name] for name in ("off.diff", "z/moved.diff")}
    assert source(world, A) == numbered("a", l1="new\nlines", l20="ours")
    assert source(world, B) == numbered("b", l7="context", l10="ours")
    assert len(world.picks()) == 1


def test_a_conflict_pauses_and_the_header_stays(world):
    files = {"1-own.patch": HEADER + diff(edit(A, l5="ours")), "2-b.patch": diff(edit(B, l5="b"))}
    keeping_files(world, {"0-c.patch": diff(edit(C, l5="c")), **files})
    world.land(1, edit(A, l5="theirs"))

    worktree = bump(world, status=3).worktree

    assert "<<<<<<<" in (worktree.path / A).read_text()
    assert worktree.read("HEAD", C) == numbered("c", l5="c")
    worktree.write(edit(A, l5="both"))
    world.json("continue")

    assert patch_files(world)["1-own.patch"].decode().startswith(HEADER)
    assert source(world, A) == numbered("a", l5="both")
    changed = world.fork.git("diff", "--name-only", "develop", "fix").split()
    assert changed == [PIN, f"{PATCHES}/1-own.patch"]
    assert len(world.picks()) == 1
    assert findings(world) == []


@exhaustive
def test_a_resolved_pick_says_so_before_and_after_a_bump(world):
    keeping_files(world, {"0001-own.patch": diff(edit(A, l5="ours"))})
    middle = world.land(1, edit(A, l20="first"))
    world.land(2, edit(A, l5="theirs", l20="second"))
    world.pick(2, status=3).worktree.write(edit(A, l5="both", l20="second"))
    world.delete_cache()
    world.json("continue")
    assert findings(world) == []
    world.merge_picks()

    bump(world, middle, status=3).worktree.write(edit(A, l5="both", l20="second"))
    world.json("continue")

    assert source(world, A) == numbered("a", l5="both", l20="second")
    assert patch_files(world)["0002-change-things.patch"].count(b"Differs: resolved") == 1
    assert findings(world) == []


@exhaustive
@pytest.mark.parametrize("command", ["skip", "abort"])
def test_a_paused_bump_can_be_left(world, command):
    files = {"a.diff": diff(edit(A, l5="ours")), "b.diff": diff(edit(B, l5="b"))}
    keeping_files(world, {"series": "a.diff\nb.diff\n", **files})
    world.land(1, edit(A, l5="theirs"))
    bump(world, status=3).worktree.write(edit(A, l5="half done"))

    assert "Your edits are kept" in world.syncer(command).err

    if command == "skip":
        assert patch_files(world) == {"series": b"b.diff\n", "b.diff": files["b.diff"].encode()}
        assert "Left out:\n- a.diff\n" in world.fork.message("fix")
    else:
        assert not world.fork.has("fix")


def test_a_revert_is_a_file_that_outlives_a_bump_until_it_is_dropped(world):
    world.land(9, edit(C, l5="nine"), title="Break it")
    keeping_files(world, {"series": "# none yet"})

    world.json("revert", 9, "--branch", "fix")

    assert patch_files(world)["series"] == b"# none yet\n0001-Revert-Break-it.patch\n"
    world.merge_picks()
    assert world.status(9)["fork"] == "reverted"
    world.land(10, edit(A, l5="ten"))
    bump(world)
    assert source(world, C) == FILES[C]
    world.merge_picks()
    bump(world, "--drop", "0001-Revert-Break-it.patch")
    assert patch_files(world) == {"series": b"# none yet\n"}


@exhaustive
def test_a_file_of_several_mails_loses_only_the_one_that_landed(world):
    base = world.upstream.sha()
    one, two = world.land(1, edit(A, l5="one")), world.land(2, edit(A, l5="two"))
    keeping_files(world, {"both.patch": mail(world, one) + mail(world, two)}, pin={PIN: base})

    bump(world, one)

    assert patch_files(world) == {"both.patch": mail(world, two)}


@exhaustive
def test_an_undated_copy_of_a_reverted_change_goes(world):
    keeping_files(world, {"fix.patch": diff(edit(A, l5="one"))})
    one = world.land(1, edit(A, l5="one"), title="Fix it")
    world.land(2, edit(A), title='Revert "Fix it"', body=f"This reverts commit {one}.")

    assert world.status(1)["fork"] == "outdated"
    assert by_file(world) == {"fix.patch": ("pick", 1, "drop")}


@exhaustive
def test_a_reversed_patch_stays_reversed(world):
    world.land(1, edit(A, l5="one"))
    keeping_files(world, {"series": "undo.diff -R\n", "undo.diff": diff(edit(A, l5="one"))})
    world.land(2, edit(A, l5="one", l8="context"))

    bump(world)

    assert source(world, A) == numbered("a", l8="context")


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize(
    ("neighbours", "expected"),
    [
        (["0009-pr-77.patch", "0010-pr-78.patch"], "0011-pr-1.patch"),
        (["mend-this.diff", "mend-that.diff", "X.patch"], "z-fix-the-thing.diff"),
        (["01_Mend.patch"], "02_Fix-the-Thing.patch"),
        (["000000000a.patch"], "{:.10}.patch"),
    ],
)
def test_a_new_file_is_named_as_its_neighbours_are(world, neighbours, expected):
    lines = iter(range(10, 30, 8))
    keeping_files(world, {name: diff(edit(A, **{f"l{next(lines)}": "x"})) for name in neighbours})
    one = world.land(1, edit(A, l1="one"), title="Fix the Thing")

    world.pick(1)

    [new] = set(patch_files(world)) - set(neighbours)
    assert new == expected.format(one)


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize(
    ("files", "said"),
    [
        (
            {"x.patch": diff(edit(A, l5="x", l20="y")).replace("-a line 20", "-other")},
            f"patches/x.patch, at .*: hunk 2 of {A}, `@@ -17,7 \\+17,7 @@`, does not apply",
        ),
        ({"series": "# one\ngone.diff\n"}, "line 2 names 'gone.diff', which is not in the"),
        ({"series": "# one\rtwo.diff\r"}, "series.* line feeds"),
        ({"x.patch": diff(edit(A, l5="x")).encode("utf-16")}, "x.patch.* UTF-16"),
    ],
)
def test_a_file_that_does_not_apply_is_named_and_can_be_mended(world, files, said):
    keeping_files(world)
    world.fork.git("switch", "-qc", "fix")
    world.fork.commit("Add", {f"{PATCHES}/{name}": text for name, text in files.items()})

    assert re.search(said, world.json("carried", "--branch", "fix", status=2).message)
    [problem] = findings(world, status=1)
    assert re.search(said, problem)

    world.fork.commit("Mend", {f"{PATCHES}/{name}": "" for name in files})
    world.json("check", "fix")
    world.json("check", "fix~..fix")


def workspace(commit, checksum, *names):
    labels = "".join(f'    "//{PATCHES}:{name}",\n' for name in names)
    other = '# "//patches:old.patch"\nother = ["//elsewhere:own.patch"]\n'
    return f'COMMIT = "{commit}"\nSHA256 = "{checksum * 64}"\nfiles = [\n{labels}]\n{other}'


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize("clone", [(), ("--filter=blob:none",)], ids=["whole", "blobless"])
def test_the_lines_of_a_build_file_are_left_to_a_person(world, clone):
    def left(ran):
        assert findings(world, status=1) == ran.json["left_to_edit"]
        return ran.json["left_to_edit"]

    def commit_by_hand(text):
        world.fork.git("switch", "-q", "fix")
        world.fork.commit("Follow", {BAZEL: text})
        world.fork.git("switch", "-q", "develop")
        world.json("check", "fix")
        world.merge_picks()

    base = world.upstream.sha()
    pin = {BAZEL: workspace(base, "a", "own.patch")}
    keeping_files(world, {"own.patch": diff(edit(C, l5="ours"))}, pin=pin)
    if clone:
        world.use_clone_of_fork(*clone)
    new = world.land(1, edit(A, l5="one"), title="Fix")

    assert left(world.pick(1)) == [f"add fix.patch to the list of patches in {BAZEL}, after line 4"]
    commit_by_hand(workspace(base, "a", "own.patch", "fix.patch"))
    checksum, listed = left(bump(world))
    assert checksum.startswith(f"change line 2 of {BAZEL}") and checksum.endswith(new)
    assert listed.startswith(f"remove fix.patch from line 5 of {BAZEL}")
    commit_by_hand(workspace(new, "b", "own.patch"))


@exhaustive
def test_an_archive_that_is_named_apart_from_the_pin_is_left_to_a_person(world):
    base = world.upstream.sha()
    keeping_files(world, {"own.patch": diff(edit(C, l5="ours"))})
    recipe = f"sha256: {'a' * 64}\nurl: archive/{base}.tar.gz\n"
    notes = f"// Works around {base} with patches/own.patch\n"
    world.fork.commit("Build", {"recipe/meta.yaml": recipe, "build.rs": notes, "log.txt": base})
    new = world.land(1, edit(A, l5="one"))

    assert world.pick(1).json["left_to_edit"] == []
    world.merge_picks()
    bump(world)

    [line] = findings(world, status=1)
    assert line.startswith(f"change line 2 of recipe/meta.yaml to {new}")


def test_init_finds_the_directory(world):
    elsewhere = "--- a/src/z.c\n+++ b/src/z.c\n@@ -1 +1 @@\n-a\n+b\n"
    keeping_files(world, {"series": "sub/own.diff\n", "sub/own.diff": diff(edit(A, l5="ours"))})
    world.fork.commit("Patch zlib", {"zlib/a.patch": elsewhere, "zlib/b.patch": elsewhere})

    made = world.json("init", "--force", "--offline", "--url", world.upstream.path).json

    assert (made["layout"], made["patches"], made["warnings"]) == ("pin", PATCHES, [])
    assert list(by_file(world)) == ["sub/own.diff"]
    assert world.json("init", "--force", "--offline").json["patches"] == PATCHES


def test_a_patch_keeps_its_id_in_every_release(world):
    """A paused bump stores these ids, and goes on with the patches that have them."""
    dates = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "1800000000 +0000")
    tree = world.upstream.sha("HEAD^{tree}")
    world.upstream.git("reset", world.upstream.git("commit-tree", tree, "-m", "Start", env=dates))
    keeping_files(
        world, {"a.diff": HEADER + diff(edit(A, l5="x")), "pr-5.diff": diff(edit(B, l5="x"))}
    )

    ids = [patch["commit"][:12] for patch in carried(world)["patches"]]

    assert ids == ["6185b7ee89f0", "1eabbafe5cd7"]


class TestWithABuild:
    """The build takes the source from `{llvm}`, and the check needs the fork's own patch there."""

    @pytest.fixture
    def world(self, bare_world):
        world = keeping_files(bare_world, {"0001-own.patch": diff(edit(C, l25="needed"))})
        self.configure(world)
        return world

    @staticmethod
    def configure(world, extra="", script=NEEDS_OURS):
        fetch = f"cat {{llvm}}/{A} {{llvm}}/{C} > {{build}}/source"
        build = f"[build]\ncommands = {toml([['sh', '-c', fetch]])}\n"
        configure(world, extra, validating=build + checking(script))

    @exhaustive
    def test_a_pick_is_validated_proposed_and_landed(self, world, hub):
        world.land(1, edit(A, l5="one"), title="Fix it")
        world.land(2, edit(A, l5="one", l20="BROKEN"))
        world.pick(1)
        world.json("validate", "fix")

        proposal = world.json("propose", "fix").json

        assert "Fix it" in proposal["title"] and "llvm-project/pull/1" in proposal["body"]
        assert "fork of LLVM" not in proposal["body"]
        world.json("land", proposal["pr"])
        assert hub.repo.has(f"develop:{PATCHES}/0002-fix-it.patch")
        world.pick(2)
        world.json("validate", "fix", status=1)

    @exhaustive
    def test_bisect_tries_each_commit_of_a_bump_with_the_patches(self, world):
        world.land(1, edit(C, l22="context"))
        broken = world.land(2, edit(A, l5="BROKEN"))
        world.land(3, edit(B, l5="three"))
        bump(world)

        [finding] = world.json("bisect", "fix", "--arch", "gfx950").json["findings"]

        assert finding["culprit"] == broken

    @exhaustive
    def test_find_fix_adds_the_cure_as_a_file(self, world):
        world.land(1, edit(B, l5="one"))
        world.land(2, edit(A, l5="CURE"), title="Cure it")
        script = "grep -q needed build/source && grep -q CURE build/source && echo fine"
        self.configure(world, script=script)

        found = world.json("find-fix", "--branch", "fix", "--arch", "gfx950").json

        assert [fix["pr"] for fix in found["fixes"]] == [2]
        assert sorted(patch_files(world)) == ["0001-own.patch", "0002-cure-it.patch"]

    @exhaustive
    def test_run_bumps_and_then_rests(self, world, hub):
        new = world.land(2, edit(C, l22="context"))
        self.configure(world, tracking(2))

        [branch] = run(world).json["branches"]

        assert (branch["state"], branch["verdict"]) == ("open", "passed")
        assert hub.repo.read(branch["branch"], PIN) == f"{new}\n"
        assert "- `0001-own.patch`\n" in hub.tracker.pulls[0].body
        assert " context\n" in hub.repo.read(branch["branch"], f"{PATCHES}/0001-own.patch")
        assert_writes_nothing(world, hub)


@exhaustive
def test_files_can_lie_on_a_fork_of_llvm(world):
    pinned = PinnedFork(world, PIN)
    world.fork.commit("Patch", {f"{PATCHES}/own.patch": diff(edit(B, l5="ours"))})
    world.layout += f'\npatches = "{PATCHES}"'
    world.configure(pinned.table + 'branch = "main"\n')
    assert [patch["file"] for patch in carried(world)["patches"]] == [None, None, "own.patch"]
    assert "The pinned commit itself carries" in bump(world, world.upstream.sha(), status=4).message
    newer = pinned.work.commit("More of the vendor's", edit(B, l20="vendor"))
    pinned.work.git("push", "-q", pinned.llvm.path, "main")

    bump(world, "main")

    assert world.fork.git("diff", "--name-only", "develop", "fix") == PIN
    assert pinned.pin() == newer
