import os
from pathlib import Path

import pytest

from tests.support.repos import Link, Repo, Script, numbered
from tests.support.world import FILES, PREFIX, TEST, A, B, C, require, syncer


def test_one_commit_for_each_in_upstream_order(any_world):
    world = any_world
    first = world.land(161996, {A: numbered("a", l5="one")})
    world.land(162000, {C: "not wanted\n"})
    second = world.land(162493, {B: numbered("b", l5="two"), "llvm/new/file": "new\n"})
    third = world.land(164911, {A: numbered("a", l5="three"), TEST: None})

    ran = world.pick(161996, 164911, 162493)

    assert ran.commits == [first, second, third]
    assert [step["fork_commit"] for step in ran.json["steps"]] == world.picks()
    assert [step["pr"] for step in ran.json["steps"]] == [161996, 162493, 164911]
    assert (ran.json["schema"], ran.json["branch"]) == (1, "fix")
    world.upstream.commit("Drop what was not picked", {C: FILES[C]})
    assert world.copy() == world.upstream.sha("HEAD^{tree}")
    world.delete_cache()
    world.assert_sound()


def test_the_commit_format(world):
    author = {"GIT_AUTHOR_NAME": "Upstream Dév", "GIT_AUTHOR_EMAIL": "dev@example.invalid"}
    message = "[AMDGPU] Keep the copy live (#164911)\n\nSee #7.\nFixes #5\n"
    commit = world.upstream.commit(message, {A: "new\n"}, env=author)

    world.pick(164911)

    assert world.fork.message("fix") == (
        "[EXTERNAL] [AMDGPU] Keep the copy live (llvm/llvm-project#164911)\n\n"
        "See llvm/llvm-project#7.\nFixes upstream llvm/llvm-project#5\n\n"
        f"(cherry picked from commit {commit})\nUpstream-PR: llvm/llvm-project#164911\n"
    )
    who = ("log", "-1", "--date=raw", "--format=%an <%ae> %ad")
    assert world.fork.git(*who, "fix") == world.upstream.git(*who)
    assert world.fork.git("log", "-1", "--format=%cn", "fix") == "Tester"


def test_a_second_run_changes_nothing(any_world):
    world = any_world
    world.land(1, {A: numbered("a", l5="one")})
    world.land(2, {A: numbered("a", l5="two")})
    branch = world.json("pick", 1, 2).json["branch"]
    refs = world.fork.git("for-each-ref")

    again = world.json("pick", "#2,https://github.com/llvm/llvm-project/pull/1/files")

    assert (again.json["branch"], again.actions) == (branch, ["skip", "skip"])
    assert world.fork.git("for-each-ref") == refs


def test_a_small_pick_adds_no_pack_to_the_fork(world):
    world.land(1, {A: "new\n"})

    world.pick(1)

    assert not list((world.fork.path / ".git/objects/pack").iterdir())


def test_plan_writes_nothing_to_the_fork(world):
    world.land(1, {A: "new\n"})
    before = sorted((world.fork.path / ".git").rglob("*"))

    ran = world.plan(1)

    assert (ran.actions, ran.json["steps"][0]["fork_commit"]) == (["pick"], None)
    assert sorted((world.fork.path / ".git").rglob("*")) == before


def test_an_existing_branch_is_extended_and_onto_starts_a_new_one(world):
    world.land(1, {A: "one\n"})
    world.land(2, {B: "two\n"})
    start = world.fork.sha()
    world.fork.commit("Later work", {"own": "x\n"})

    world.pick(1, "--onto", start)
    world.pick(2)

    assert world.fork.sha("fix~2") == start


@pytest.mark.parametrize("autocrlf", ["false", "true"])
def test_blobs_and_modes_equal_upstreams(bare_world, autocrlf):
    world, upstream = bare_world, bare_world.upstream
    crlf = numbered("w").replace("\n", "\r\n")
    upstream.commit("Odd files", {"win.txt": crlf, "blob.bin": b"\0\1", "link": Link("win.txt")})
    world.vendor()
    world.fork.git("config", "core.autocrlf", autocrlf)
    upstream.write(
        {
            "win.txt": crlf.replace("line 3\r", "changed\r"),
            "blob.bin": b"\0\2\xff",
            "link": Link("blob.bin"),
            A: Script(FILES[A]),
            B: Link("a.cpp"),
            C: None,
            f"{C}/now a directory": "x\n",
            "flang": "now a file\n",
            'docs/é ü "q" \\ [x]*\nline.txt': "odd\n",
        }
    )
    upstream.git("add", "-A")
    upstream.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},third-party/sub")
    upstream.commit_index("Everything (#1)")
    upstream.git("update-index", "--cacheinfo", f"160000,{'2' * 40},third-party/sub")
    upstream.commit_index("Move the submodule (#2)")

    world.pick(1, 2)

    assert world.copy() == upstream.sha("HEAD^{tree}")
    world.assert_sound()


def test_a_latin1_message_keeps_its_text_and_author(world):
    world.upstream.git("config", "i18n.commitEncoding", "ISO-8859-1")
    name = os.fsdecode("Tést Àuthor".encode("latin-1"))
    message = "Café (#1)\n\nNaïve.\n".encode("latin-1")
    world.upstream.commit(message, {A: "x\n"}, env={"GIT_AUTHOR_NAME": name})

    world.pick(1)

    assert world.fork.message("fix").startswith("[EXTERNAL] Café (llvm/llvm-project#1)\n\nNaïve.\n")
    assert world.fork.git("log", "-1", "--format=%an", "fix") == "Tést Àuthor"


def test_latin1_without_an_encoding_header_is_mended_as_git_does(world):
    upstream = world.upstream
    world.land(1, {A: "x\n"}, title="Caf@")
    raw = upstream.raw("cat-file", "commit", "HEAD").replace(b"Caf@", b"Caf\xe9")
    upstream.git("reset", upstream.git("hash-object", "-wt", "commit", "--stdin", stdin=raw))

    world.pick(1)

    assert world.fork.message("fix").startswith("[EXTERNAL] Café ")


def test_a_rename_by_upstream_is_followed(any_world):
    world = any_world
    world.land(1, {A: None, "llvm/lib/renamed.cpp": numbered("a", l1="moved")})
    world.land(2, {"llvm/lib/renamed.cpp": numbered("a", l1="moved", l20="fixed")})

    world.pick(2)

    assert world.read(A) == numbered("a", l20="fixed")


def test_a_rename_by_the_fork_is_followed(any_world):
    world = any_world
    world.patch("Move it", {A: None, "llvm/lib/ours.cpp": FILES[A]})
    world.land(1, {A: numbered("a", l20="fixed")})

    world.pick(1)

    assert world.read("llvm/lib/ours.cpp") == numbered("a", l20="fixed")
    assert world.pick(1).actions == ["skip"]


def test_a_file_added_to_a_renamed_directory_conflicts_over_its_place(world):
    moved = {"flang/lib/f.cpp": None, "flang/src/f.cpp": numbered("f", l1="moved")}
    world.land(1, moved)
    world.land(2, {"flang/src/g.cpp": "new\n"})

    [step] = world.plan(2, status=3).json["steps"]

    [conflict] = step["conflicts"]
    assert (conflict["path"], conflict["kind"]) == (f"{PREFIX}/flang/lib/g.cpp", "file location")
    assert [cause["subject"] for cause in conflict["causes"]] == ["Change things (#1)"]


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize(
    ("file", "pattern"),
    [
        (f"{PREFIX}/.gitattributes", A),
        (f"{PREFIX}/llvm/lib/.gitattributes", "a.cpp"),
        (".gitattributes", f"/{PREFIX}/{A}"),
        (".git/info/attributes", "*.cpp"),
    ],
)
def test_merge_union_is_honoured(world, file, pattern):
    world.fork.commit("Attributes", {file: f"{pattern} merge=union\n"})
    world.patch("Ours", {A: numbered("a", l5="ours")})
    world.land(1, {A: numbered("a", l5="theirs")})

    world.pick(1)

    assert world.read(A) == numbered("a", l5="ours\ntheirs")
    assert world.pick(1).actions == ["skip"]


def test_the_binary_attribute_is_honoured(world):
    world.patch("Ours", {A: numbered("a", l1="ours"), ".gitattributes": "*.cpp binary\n"})
    world.land(1, {A: numbered("a", l30="theirs")})

    assert world.plan(1, status=3).actions == ["conflict"]


def test_the_forks_own_merge_driver_is_used(world):
    world.fork.git("config", "merge.theirs.driver", "cp %B %A")
    world.patch("Ours", {A: numbered("a", l5="ours"), ".gitattributes": "*.cpp merge=theirs\n"})
    world.land(1, {A: numbered("a", l5="theirs")})

    world.pick(1)

    assert world.read(A) == numbered("a", l5="theirs")


def test_the_forks_own_mlir_is_left_alone(world):
    world.land(1, {"mlir/x": numbered("x", l5="changed")})

    world.pick(1)

    assert world.fork.git("diff", "--name-only", "develop", "fix") == f"{PREFIX}/mlir/x"


def test_adding_to_a_directory_that_the_fork_removed_is_refused(any_world):
    world = any_world
    world.patch("We do not build flang", {"flang/lib/f.cpp": None})
    world.land(1, {B: "fine\n"})
    world.land(2, {A: "new\n", "flang/lib/deep/g.cpp": "new\n"})

    refused = world.pick(1, 2, status=4)

    assert refused.actions == ["pick", "refuse"]
    assert "--exclude flang" in refused.message
    assert not world.fork.has("fix")

    world.pick(1, 2, "--exclude", "flang")

    assert world.fork.git("diff", "--name-only", "fix^", "fix") == world.place(A)
    assert world.fork.message("fix").endswith("Upstream-Differs: excluded flang\n")
    assert "Upstream-Differs" not in world.fork.message("fix^")
    assert world.pick(1, 2).actions == ["skip", "skip"]


def test_a_directory_that_upstream_made_since_the_base_is_not_one_that_the_fork_removed(world):
    world.land(1, {"offload/one.cpp": numbered("one")})
    world.land(2, {"offload/two.cpp": numbered("two")})

    assert world.pick(2).actions == ["pick"]


@pytest.mark.parametrize(
    "glob", ["llvm/test", "llvm/test/", "llvm/test/**", "*.ll", "**/test/*", f"{PREFIX}/{TEST}"]
)
def test_exclude_reads_as_a_pathspec_does(world, glob):
    world.land(1, {A: "new\n", TEST: "new\n"})

    world.pick(1, "--exclude", glob)

    assert (world.read(A), world.read(TEST)) == ("new\n", FILES[TEST])


def test_empty_and_wholly_excluded_commits_are_skipped(world):
    world.land(1, {})
    world.land(2, {TEST: "new\n"})

    ran = world.pick(1, 2, "--exclude", "*.ll", "--exclude", "typo")

    assert ran.reasons == ["it is an empty commit", "all of its paths are excluded"]
    assert "'typo' leaves nothing out" in ran.err
    assert not world.fork.has("fix")


@pytest.mark.parametrize("detached", [False, True])
@pytest.mark.parametrize("conflicts", [False, True])
def test_the_checkout_is_untouched(world, detached, conflicts):
    fork = world.fork
    world.patch("Ours", {B: "ours\n" if conflicts else FILES[B]})
    world.land(1, {A: "new\n"})
    world.land(2, {B: "new\n"})
    if detached:
        fork.git("switch", "-q", "--detach")
    fork.write({world.place(A): "staged\n"})
    fork.git("add", world.place(A))
    fork.write({world.place(A): "dirty\n", "build/out.o": "ignored\n", "notes": "untracked\n"})

    def state():
        files = [p for p in fork.path.rglob("*") if p.is_file() and ".git" not in p.parts]
        files += [fork.path / ".git/index", fork.path / ".git/HEAD"]
        return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}

    before = state()
    world.pick(1, 2, status=3 if conflicts else 0)

    assert state() == before
    assert fork.run("config", "core.sparseCheckout").stdout == b""


def test_it_runs_from_a_subdirectory_of_a_linked_worktree(world, monkeypatch):
    world.land(1, {A: "new\n"})
    world.fork.git("worktree", "add", "-q", world.root / "linked")
    monkeypatch.chdir(world.root / "linked/mlir")

    syncer("pick", 1, "--branch", "fix")

    assert world.read(A) == "new\n"
    assert Repo(world.root / "linked").git("status", "--porcelain") == ""


def test_a_checked_out_branch_is_fast_forwarded(world):
    world.land(1, {A: "new\n"})
    world.fork.git("switch", "-qc", "fix")
    world.fork.write({"mlir/x": "dirty\n"})

    world.pick(1)

    assert (world.fork.path / world.place(A)).read_text() == "new\n"
    assert world.fork.git("status", "--porcelain", "-uno") == "M mlir/x"


@pytest.mark.parametrize("path", [A, "build/generated"])
def test_a_checked_out_branch_stays_when_work_would_be_overwritten(world, path):
    world.upstream.commit("Change (#1)", {path: "new\n"})
    world.fork.git("switch", "-qc", "fix")
    world.fork.git("config", "merge.autoStash", "true")
    world.fork.write({world.place(path): "my work\n"})

    world.pick(1, status=4)

    assert (world.fork.path / world.place(path)).read_text() == "my work\n"
    assert world.picks() == []


def test_a_branch_that_is_being_rebased_is_refused(world):
    world.land(1, {A: "new\n"})
    world.fork.git("switch", "-qc", "fix")
    world.fork.commit("Mine", {"own": "x\n"})
    world.fork.run("rebase", "--exec", "false", "develop")

    assert "being rebased" in world.pick(1, status=4).message


def test_the_users_git_config_does_not_change_the_result(world, monkeypatch):
    world.patch("Ours", {A: numbered("a", l1="ours"), B: numbered("b", l5="ours")})
    world.land(1, {A: numbered("a", l30="theirs")}, title="Café")
    world.land(2, {B: numbered("b", l5="theirs")})
    hooks = Repo(world.root / "hooks")
    trap = Script(f"#!/bin/sh\ntouch {world.root}/hook-ran\nexit 1\n")
    hooks.write(dict.fromkeys(["reference-transaction", "post-checkout", "pre-commit"], trap))
    with (Path.home() / ".gitconfig").open("a") as config:
        config.write(
            f"[core]\nhooksPath = {hooks.path}\nabbrev = 5\nquotePath = true\n"
            "[color]\nui = always\n"
            "[diff]\nnoprefix = true\nrenames = copies\n[log]\nshowSignature = true\ndate = human\n"
            "[grep]\npatternType = perl\n[merge]\nff = false\n[fetch]\nprune = true\n"
            "[i18n]\nlogOutputEncoding = UTF-16\n[safe]\nbareRepository = explicit\n"
            "[init]\ndefaultBranch = trunk\n[transfer]\nfsckObjects = true\n"
        )
    monkeypatch.setenv("LANGUAGE", "de")
    monkeypatch.setenv("LC_ALL", "C.UTF-8")

    paused = world.pick(1, 2, status=3)
    paused.worktree.write({world.place(B): "resolved\n"})
    world.json("continue")

    assert paused.json["steps"][1]["conflicts"][0]["kind"] == "content"
    assert world.read(A) == numbered("a", l1="ours", l30="theirs")
    assert b"[EXTERNAL] Caf\xc3\xa9 " in world.fork.raw("cat-file", "commit", "fix^")
    assert not (world.root / "hook-ran").exists()


def test_a_git_dir_inherited_from_a_hook_is_ignored(world, monkeypatch):
    world.land(1, {A: "new\n"})
    monkeypatch.setenv("GIT_DIR", str(world.upstream.path / ".git"))

    world.pick(1)

    assert world.read(A) == "new\n"


def test_signing_is_honoured(world):
    key = world.root / "key"
    assert os.spawnl(os.P_WAIT, require("ssh-keygen"), "k", "-qted25519", "-N", "", "-f", key) == 0
    (world.root / "signers").write_text("* " + key.with_suffix(".pub").read_text())
    world.land(1, {A: "one\n"})
    world.land(2, {B: "two\n"})
    world.json("pick", 1, 2, "--branch", "unsigned")
    world.fork.git("config", "commit.gpgSign", "true")
    world.fork.git("config", "gpg.format", "ssh")
    world.fork.git("config", "gpg.ssh.allowedSignersFile", world.root / "signers")
    world.fork.git("config", "user.signingKey", world.root / "no-such-key")

    world.pick(1, 2, status=5)
    assert not world.fork.has("fix")

    world.fork.git("config", "user.signingKey", key)
    world.pick(1, 2)

    assert world.fork.git("log", "--format=%G?", "develop..fix").split() == ["G", "G"]
    content = ("log", "--date=raw", "--format=%T %an %ae %ad %B")
    assert world.fork.git(*content, "fix") == world.fork.git(*content, "unsigned")


def test_a_path_that_git_cannot_check_out_is_refused(world):
    upstream = world.upstream
    blob = upstream.sha(f"HEAD:{A}")
    inner = upstream.git("mktree", stdin=f"100644 blob {blob}\tescaped\n".encode())
    listing = f"{upstream.git('ls-tree', 'HEAD')}\n040000 tree {inner}\t..\n"
    tree = upstream.git("mktree", stdin=listing.encode())
    upstream.git("update-ref", "HEAD", upstream.git("commit-tree", "-pHEAD", "-mBad (#1)", tree))

    assert "cannot check out" in world.pick(1, status=4).message


@pytest.mark.parametrize(
    ("setting", "value"),
    [("core.attributesFile", "tools/attributes"), ("merge.own.driver", "tools/driver %A %B")],
)
def test_merge_settings_may_name_files_in_the_fork(world, setting, value):
    driver = Script('#!/bin/sh\ncp "$2" "$1"\n')
    world.fork.commit("Tools", {"tools/attributes": "*.cpp merge=union\n", "tools/driver": driver})
    if "driver" in setting:
        world.fork.commit("Attributes", {".gitattributes": "*.cpp merge=own\n"})
    world.fork.git("config", setting, value)
    world.patch("Ours", {A: numbered("a", l5="ours")})
    world.land(1, {A: numbered("a", l5="theirs")})

    assert world.pick(1).actions == ["pick"]


def test_a_branch_that_is_only_on_the_remote_is_extended(world):
    world.land(1, {A: "one\n"})
    world.land(2, {B: "two\n"})
    world.pick(1)
    world.use_clone_of_fork()

    assert world.pick(1, 2).actions == ["skip", "pick"]
    assert world.fork.sha("fix^") == world.fork.sha("origin/fix")
    assert "not a valid" in world.json("pick", 2, "--branch", "origin/fix", status=2).message


def test_excluding_where_a_file_moves_to_is_warned_of(world):
    world.land(1, {A: None, "elsewhere/a.cpp": FILES[A]})

    assert "amounts to deleting it" in world.plan(1, "--exclude", "elsewhere").err
