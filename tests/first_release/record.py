"""Writes tests/data/first-release with the first release's own code. `record` beside it runs it.

It runs in a checkout of that commit, against that commit's stand-ins, and is no part of the suite.
"""

import json
import re
import shutil

import pytest

from tests.support import first_release
from tests.support.bumps import bump, pick, pinning_by_text
from tests.support.first_release import interface, json_keys, key_paths, store
from tests.support.repos import Repo
from tests.support.review import ACTIONS, BUILD, checking, configure, edit, land_three, tracking
from tests.support.validation import CASE, TINY, Rocmlir, fault, plug_in
from tests.support.world import TEST, A, B, C

JENKINS = """[validator.jenkins]
job = "check"
gpus = ["gfx942"]
poll = 0.01
parameters = { SHA = "{commit}" }
"""


def save(world, name, hub=None):
    """With the objects packed, and without git's sample hooks, which keeps the file short."""
    for repo in (world.upstream, world.fork, *([hub.repo] if hub else [])):
        repo.git(
            "-c", "pack.writeReverseIndex=false", "repack", "-qadkn", "--no-write-bitmap-index"
        )
        objects = repo.raw("cat-file", "--batch-all-objects", "--batch")
        assert not re.search(rb"%s|https?://" % bytes(world.root.parent), objects)
    for samples in list(world.root.glob("**/hooks")):
        shutil.rmtree(samples)
    (world.fork.path / ".git/FETCH_HEAD").unlink(missing_ok=True)  # It names another world.
    first_release.save(world, name, hub)


def test_paused_pick(world):
    world.patch("[EXTERNAL] Ours", edit(A, l5="ours"))
    world.land(1, edit(B, l5="one"))
    world.upstream.commit(b"Clash (#2)\n\nNot UTF-8: \xe9\n", edit(A, l5="two"))
    world.land(3, edit(C, l5="three") | {"flang/lib/f.cpp": "three\n"})
    world.pick(1, 2, 3, "--exclude", "flang", status=3)
    save(world, "paused-pick")


def test_paused_bump(world):
    world.patch("[EXTERNAL] Clash", edit(A, l5="ours"))
    world.patch("[EXTERNAL] After", edit(B, l5="ours"))
    world.land(1, edit(A, l5="one"))
    bump(world, status=3)
    save(world, "paused-bump")


def test_trailers(any_world, github):
    """A bump over a local patch, then picks that are clean, resolved, partial and still open."""
    world = any_world
    world.patch("[EXTERNAL] Ours", edit(A, l5="ours"))
    world.land(1, {TEST: "one\n"})
    bump(world)
    world.merge_picks()
    world.land(2, edit(B, l5="two"))
    world.land(3, edit(A, l5="three"))
    world.land(4, edit(C, l5="four") | {"flang/lib/f.cpp": "four\n"})
    github.open(5, [("Open", {"llvm/lib/new.cpp": "five\n"})])
    pick(world, 2)
    world.pick(3, status=3).worktree.write({world.place(A): edit(A, l5="ours and three")[A]})
    world.json("continue")
    world.merge_picks()
    pick(world, 4, "--exclude", "flang")
    pick(world, 5, "--allow-open")
    save(world, "trailers-subtree" if world.prefix else "trailers-plain")


def test_trailers_of_a_pin(bare_world):
    world = pinning_by_text(bare_world)
    land_three(world)
    bump(world)
    save(world, "trailers-pin")


def finish_on_actions(world, hub):
    run = hub.runs[-1]
    report = world.json("validate", run.inputs["commit"], "--local").json
    report["results"] = [result | {"level": "gpu"} for result in report["results"]]
    hub.upload(run, "syncer-report-0", {"0.json": json.dumps(report)})
    run.conclusion = "success"


def test_proposed_after_actions(world, hub):
    """A command and a workflow have passed, and a person has added to the PR's body."""
    land_three(world)
    configure(world, ACTIONS, ["gfx942"], BUILD + checking("echo fine"))
    world.pick(1)
    hub.push("fix")
    world.json("validate", "fix", "--no-wait")
    finish_on_actions(world, hub)
    world.json("validate", "fix")
    assert world.json("propose", "fix").json["verdict"] == "passed"
    [pull] = hub.tracker.pulls
    pull.body = pull.body.replace("## Test Plan", "A person's note.\n\n## Test Plan")
    save(world, "proposed-actions", hub)


def test_proposed_after_jenkins(world, hub, jenkins):
    land_three(world)
    configure(world, JENKINS, ["gfx942"], checking("echo fine"))
    jenkins.add_job("check", SHA="")
    world.pick(1)
    hub.push("fix")
    world.json("validate", "fix", "--no-wait")
    jenkins.finish("SUCCESS")
    assert world.json("propose", "fix").json["verdict"] == "passed"
    save(world, "proposed-jenkins", hub)


def test_proposed_with_the_built_in_suite(world, hub):
    land_three(world)
    build = '[build]\ncommands = [["sh", "-c", "ln -sf $(command -v llc-22) build/llc"]]\n'
    shutil.copy(TINY, world.fork.path)
    conv = f'[validator.conv]\ncases = ["{TINY.name}"]\n'
    configure(world, ACTIONS, ["gfx942"], build + conv)
    world.pick(1)
    hub.push("fix")
    world.json("validate", "fix", "--no-wait")
    finish_on_actions(world, hub)
    world.json("validate", "fix")
    assert world.json("propose", "fix").json["verdict"] == "passed"
    for name in ("build", "results"):  # They name the machine's llc.
        shutil.rmtree(world.fork.path / ".git/syncer" / name)
    save(world, "proposed-conv", hub)


def test_scheduled(world, hub):
    """`run` has opened a PR for one change, and an issue for another that conflicts."""
    world.patch("[EXTERNAL] Ours", edit(B, l5="ours"))
    hub.push("develop")
    land_three(world)
    configure(world, tracking(1, group="fixes") + tracking(2), ["gfx942"])
    world.json("run", status=3)
    save(world, "scheduled", hub)


def test_reports(world):
    plug_in(90500)
    rocmlir = Rocmlir(world, "build")
    rocmlir.break_with(fault("runner", "echo '[1 0 1]'; exit", "*bwd_data*"))
    cases = ("--case", CASE.replace("-F 1", "-F 2"))
    for index in (1, 2):
        report = world.root / "report.json"
        rocmlir.validate(*cases, "--shard", f"{index}/2", "--report", report, status=None)
        store(world, f"report-shard-{index}.json", report.read_text())


@pytest.mark.parametrize("preset", ["llvm", "rocmlir", "triton", "iree"])
def test_init(world, preset):
    pins = {"cmake/llvm-hash.txt": f"{world.upstream.sha()}\n"}
    if preset in ("triton", "iree"):
        world.fork = Repo.create(world.root / "pinning", "main")
        world.fork.commit("Start", pins)
    if preset == "iree":
        entry = f"160000,{world.upstream.sha()},third_party/llvm-project"
        world.fork.git("update-index", "--add", "--cacheinfo", entry)
        world.fork.commit_index("Pin LLVM")
    world.syncer("init", "--force", "--offline", "--preset", preset)
    store(world, f"{preset}.toml", (world.fork.path / "syncer.toml").read_text())


def test_interface(world, hub):
    store(world, "interface.json", sorted(interface()))
    demo, _ = world.start("demo", world.root / "demo", "--json").communicate()
    printed = json_keys(world) | {"demo": set(key_paths(json.loads(demo)))}
    keys = {command: " ".join(sorted(paths)) for command, paths in printed.items()}
    assert keys.keys() == {name for name in interface() if " " not in name}
    store(world, "json-keys.json", keys)
