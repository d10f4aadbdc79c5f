"""Random histories on both sides, against a model that only knows which edits each side has."""

import random
import tempfile
from dataclasses import dataclass, field

import pytest

from tests.support.bumps import (
    PATCHES,
    PIN,
    keeping_files,
    patch_files,
    patched_checkout,
    pinning_by_text,
)
from tests.support.world import A, B

STEPS = 14
RELEASE = "release/1"
# Each edit has a line of its own, far enough from the others for git to merge it.
PLACES = [(name, line) for name in "ab" for line in range(2, 30, 4)]


@dataclass(eq=False)
class Edit:
    number: int
    name: str
    line: int
    versions: list = field(default_factory=list)
    is_live: bool = True
    in_fork: bool = False
    in_base: bool = False
    stays_out: bool = False
    """The fork undid it while it was live, so a bump that brings it must keep it out."""
    pick: tuple = ()
    """The fork's newest commit that made it, and the upstream version that this took."""
    in_release: bool = False

    @property
    def old(self):
        return f"{self.name} line {self.line}\n"

    @property
    def new(self):
        return f"first of edit {self.number};\nsecond of edit {self.number};\n"

    @property
    def title(self):
        return f"Make edit {self.number}"


class Model:
    """A fork that holds upstream's source, with a release branch."""

    def __init__(self, world, seed):
        self.world, self.dice = world, random.Random(seed)
        self.places = self.dice.sample(PLACES, len(PLACES))
        self.changes, self.own, self.numbers = [], [], iter(range(1, 1000))
        self.upstream_paths, self.fork_paths = {"a": A, "b": B}, {"a": A, "b": B}
        world.fork.git("branch", RELEASE)

    def read(self, path):
        return self.world.read(path, "develop")

    def one(self, test):
        fitting = list(filter(test, self.changes))
        return self.dice.choice(fitting) if fitting else None

    def upstream_edit(self, edit, old, new):
        path = self.upstream_paths[edit.name]
        return {path: self.world.upstream.read("main", path).replace(old, new)}

    def fork_edit(self, edit, old, new):
        path = self.fork_paths[edit.name]
        return {path: self.read(path).replace(old, new)}

    def land(self):
        if self.places:
            edit = Edit(next(self.numbers), *self.places.pop())
            files = self.upstream_edit(edit, edit.old, edit.new)
            edit.versions.append(self.world.land(edit.number, files, edit.title))
            self.changes.append(edit)

    def revert_upstream(self):
        if edit := self.one(lambda edit: edit.is_live):
            files = self.upstream_edit(edit, edit.new, edit.old)
            announced = f'Revert "{edit.title}"', f"This reverts commit {edit.versions[-1]}."
            message = self.dice.choice([announced, (f"Unbreak bot {edit.number}",)])
            self.world.land(next(self.numbers), files, *message)
            edit.is_live = False

    def reland(self):
        if edit := self.one(lambda edit: not edit.is_live):
            files = self.upstream_edit(edit, edit.old, edit.new)
            title = f'Reapply "{edit.title} (#{edit.number})"'
            edit.versions.append(self.world.land(next(self.numbers), files, title))
            edit.is_live = True

    def rename_upstream(self):
        old, new = self.upstream_paths["a"], f"llvm/lib/a{next(self.numbers)}.cpp"
        text = self.world.upstream.read("main", old)
        self.world.land(next(self.numbers), {old: None, new: text}, f"Move to {new}")
        self.upstream_paths["a"] = new

    def rename_in_fork(self):
        old, new = self.fork_paths["b"], f"llvm/lib/b{next(self.numbers)}.cpp"
        self.commit("Rename a file", {old: None, new: self.read(old)})
        self.fork_paths["b"] = new

    def commit(self, message, files):
        self.world.patch(f"[EXTERNAL] {message}", files)

    def took(self, edit):
        edit.in_fork, edit.stays_out = True, False
        edit.pick = self.world.fork.sha(), edit.versions[-1]

    def local_edit(self):
        if self.places:
            self.own.append(edit := Edit(next(self.numbers), *self.places.pop()))
            self.commit(f"Our own {edit.number}", self.fork_edit(edit, edit.old, edit.new))

    def wanted(self):
        return self.one(lambda edit: edit.is_live and not edit.in_fork and not edit.in_base)

    def pick(self):
        if edit := self.wanted():
            self.world.pick(edit.number)
            self.world.json("check", "fix")
            self.world.merge_picks()
            self.took(edit)

    def squash_merge(self):
        if edit := self.wanted():
            self.world.pick(edit.number)
            self.world.fork.git("merge", "--squash", "fix")
            self.world.fork.git("branch", "-D", "fix")
            self.commit(f"{edit.title} (llvm/llvm-project#{edit.number}) (#9000)", {})
            self.took(edit)

    def hand_pick(self):
        if edit := self.wanted():
            message = self.dice.choice([edit.title, f"Backport {edit.versions[-1][:10]}"])
            self.commit(message, self.fork_edit(edit, edit.old, edit.new))
            self.took(edit)

    def revert_in_fork(self):
        if edit := self.one(lambda edit: edit.in_fork):
            message = self.dice.choice([f'Revert "{edit.title}"', "Back that out"])
            if edit.in_base:
                # Without a name, it could be the revert of a whole bump.
                message = f'Revert "{edit.title}"'
            self.commit(message, self.fork_edit(edit, edit.new, edit.old))
            edit.in_fork = False
            edit.stays_out = edit.is_live or bool(edit.in_base)

    def backport(self):
        if edit := self.one(lambda edit: edit.pick and not edit.in_base):
            commit, version = edit.pick
            is_reverted = not (edit.in_fork and edit.is_live and version == edit.versions[-1])
            is_refused = is_reverted and not edit.in_release
            place = ("--target", RELEASE, "--branch", RELEASE)
            self.world.json("backport", commit, *place, status=4 if is_refused else 0)
            edit.in_release |= not is_refused

    def revert_in_release(self):
        if edit := self.one(lambda edit: edit.in_release):
            path = {"a": A, "b": B}[edit.name]
            self.world.fork.git("switch", "-q", RELEASE)
            text = self.world.read(path, RELEASE).replace(edit.new, edit.old)
            self.world.patch("[EXTERNAL] Unbreak the release", {path: text})
            self.world.fork.git("switch", "-q", "develop")
            edit.in_release = False

    def bump(self):
        if self.world.json("bump", "--branch", "fix").json["moved"]:
            self.world.merge_picks()
            self.fork_paths["a"] = self.upstream_paths["a"]
            for edit in self.changes:
                edit.in_fork = edit.is_live and not edit.stays_out
                edit.in_base = edit.is_live and edit.versions[-1]

    def assert_content(self):
        text = "".join(self.read(path) for path in self.fork_paths.values())
        assert [text.count(edit.new) for edit in self.own] == [1] * len(self.own)
        assert {e.number: text.count(e.new) for e in self.changes} == {
            e.number: e.in_fork for e in self.changes
        }
        if any(edit.pick for edit in self.changes):
            release = "".join(self.world.read(path, RELEASE) for path in (A, B))
            assert all(release.count(edit.new) == edit.in_release for edit in self.changes)

    def assert_warm_equals_cold(self, monkeypatch):
        def answers():
            numbers = (edit.number for edit in self.changes)
            return self.world.json("status", *numbers).json, self.world.json("carried").json

        warm = answers()
        with monkeypatch.context() as patched:
            patched.setenv("XDG_CACHE_HOME", tempfile.mkdtemp())
            assert answers() == warm

    def assert_answers_agree(self):
        world = self.world
        statuses = world.json("status", *(edit.number for edit in self.changes)).json["changes"]
        picks = [p for p in world.json("carried").json["patches"] if p["kind"] == "pick"]
        held = {commit for patch in picks for commit in patch["picked_from"]}
        for edit, status in zip(self.changes, statuses, strict=True):
            assert (status["fork"] in ("picked", "base", "outdated")) == edit.in_fork, status
            if not edit.in_base:
                assert (not held.isdisjoint(edit.versions)) == edit.in_fork, (picks, status)
            if edit.is_live and status["fork"] != "outdated":
                assert ("pick" in world.plan(edit.number).actions) != edit.in_fork, status


class PinModel(Model):
    """A fork that pins a commit in a fork of LLVM, where its commits by hand are made."""

    def __init__(self, world, seed):
        self.llvm = world.upstream.clone(world.root / "llvm")
        super().__init__(pinning_by_text(world, extra=f'[base]\nurl = "{self.llvm.path}"'), seed)

    def check_out_pin(self):
        pin = self.world.fork.read("develop", PIN).strip()
        self.llvm.git("fetch", "-q", "origin")
        if not self.llvm.has(f"{pin}^{{commit}}"):
            self.llvm.git("fetch", "-q", self.world.fork.path / ".git/syncer/pinned", pin)
        self.llvm.git("switch", "-qC", f"pin-{pin}", pin)

    def read(self, path):
        self.check_out_pin()
        return self.llvm.read("HEAD", path)

    def commit(self, message, files):
        self.check_out_pin()
        self.world.fork.commit("Move the pin", {PIN: f"{self.llvm.commit(message, files)}\n"})

    def squash_merge(self):
        self.pick()

    def took(self, edit):
        """A pin's picks are not backported, since each target has a pin of its own."""
        edit.in_fork, edit.stays_out = True, False


class PatchFilesModel(PinModel):
    """A fork that keeps patch files, with or without a series. GNU patch gives its source."""

    def __init__(self, world, seed):
        self.has_series = random.Random(seed).random() < 0.5
        files = {"series": "# In this order\n"} if self.has_series else {}
        Model.__init__(self, keeping_files(world, files), seed)

    def read(self, path):
        return (patched_checkout(self.world, "develop").path / path).read_text()

    def commit(self, message, files):
        checkout, there = (
            patched_checkout(self.world, "develop"),
            patch_files(self.world, "develop"),
        )
        checkout.commit("The source so far")
        checkout.commit(message, files)
        headers = (f"Description: {message}\n\n", f"# {message}\n")
        plain = [header.encode() + checkout.raw("diff", "HEAD~") for header in headers]
        text = self.dice.choice([*plain, checkout.raw("format-patch", "--stdout", "-1")])
        last = max((int(name[:4]) for name in there if name != "series"), default=0)
        name = f"{last + 1:04}-by-hand.patch"
        new = (
            {name: text, "series": there["series"] + f"{name}\n".encode()}
            if self.has_series
            else {name: text}
        )
        self.world.fork.commit(
            "Add a patch", {f"{PATCHES}/{name}": text for name, text in new.items()}
        )


MOVES = [
    *["land", "pick", "revert_upstream", "reland", "backport"] * 2,
    *["hand_pick", "squash_merge", "revert_in_fork", "bump"] * 2,
    *["rename_upstream", "rename_in_fork", "local_edit", "revert_in_release"],
]


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize("layout", ["pin", "clone"])
def test_an_undone_pick_stays_out_after_a_bump_that_stops_short_of_it(bare_world, layout):
    model = PinModel(bare_world, 0) if layout == "pin" else Model(bare_world.clone(), 0)
    earlier = bare_world.land(100, {"llvm/other.cpp": "other\n"})
    for move in (model.land, model.pick, model.revert_in_fork):
        move()
    bare_world.json("bump", earlier, "--branch", "fix")
    bare_world.merge_picks()

    model.bump()

    model.assert_content()
    model.assert_answers_agree()


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("layout", ["vendor", "clone", "pin", "patch files"])
def test_no_answer_contradicts_another_and_no_edit_is_lost(bare_world, layout, seed, monkeypatch):
    dice = f"{layout} {seed}"
    pinning = {"pin": PinModel, "patch files": PatchFilesModel}.get(layout)
    model = pinning(bare_world, dice) if pinning else Model(getattr(bare_world, layout)(), dice)

    for move in ["land"] * 3 + model.dice.choices(MOVES, k=STEPS):
        getattr(model, move)()
        model.assert_content()
        if seed == 1:  # this takes longer than all the rest
            model.assert_warm_equals_cold(monkeypatch)
    model.assert_answers_agree()
    model.land()
    model.bump()

    model.assert_content()
    model.assert_answers_agree()
    model.assert_warm_equals_cold(monkeypatch)
