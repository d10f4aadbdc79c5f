"""Random histories on both sides, against a model that only knows which edits each side has."""

import random
from dataclasses import dataclass, field

import pytest

from tests.support.world import A, B

STEPS = 14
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
    """The fork reverted it while its base had it, and upstream has done nothing since."""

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
    def __init__(self, world, seed):
        self.world, self.dice = world, random.Random(seed)
        self.places = self.dice.sample(PLACES, len(PLACES))
        self.changes, self.own, self.numbers = [], [], iter(range(1, 1000))
        self.upstream_paths, self.fork_paths = {"a": A, "b": B}, {"a": A, "b": B}

    def one(self, test):
        fitting = list(filter(test, self.changes))
        return self.dice.choice(fitting) if fitting else None

    def upstream_edit(self, edit, old, new):
        path = self.upstream_paths[edit.name]
        return {path: self.world.upstream.read("main", path).replace(old, new)}

    def fork_edit(self, edit, old, new):
        path = self.fork_paths[edit.name]
        return {path: self.world.read(path, "develop").replace(old, new)}

    def land(self):
        if self.places:
            edit = Edit(next(self.numbers), *self.places.pop())
            files = self.upstream_edit(edit, edit.old, edit.new)
            edit.versions.append(self.world.land(edit.number, files, edit.title))
            self.changes.append(edit)

    def revert_upstream(self):
        if edit := self.one(lambda edit: edit.is_live):
            files = self.upstream_edit(edit, edit.new, edit.old)
            body = f"This reverts commit {edit.versions[-1]}."
            self.world.land(next(self.numbers), files, f'Revert "{edit.title}"', body)
            edit.is_live = edit.stays_out = False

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
        self.commit("Rename a file", {old: None, new: self.world.read(old, "develop")})
        self.fork_paths["b"] = new

    def commit(self, message, files):
        self.world.patch(f"[EXTERNAL] {message}", files)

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
            edit.in_fork = True

    def squash_merge(self):
        if edit := self.wanted():
            self.world.pick(edit.number)
            self.world.fork.git("merge", "--squash", "fix")
            self.world.fork.git("branch", "-D", "fix")
            self.commit(f"{edit.title} (llvm/llvm-project#{edit.number}) (#9000)", {})
            edit.in_fork = True

    def hand_pick(self):
        if edit := self.wanted():
            message = self.dice.choice([edit.title, f"Backport {edit.versions[-1][:10]}"])
            self.commit(message, self.fork_edit(edit, edit.old, edit.new))
            edit.in_fork = True

    def revert_in_fork(self):
        if edit := self.one(lambda edit: edit.in_fork):
            message = self.dice.choice([f'Revert "{edit.title}"', "Back that out"])
            if edit.in_base:
                # Without a name, it could be the revert of a whole bump.
                message = f'Revert "{edit.title}"'
            self.commit(message, self.fork_edit(edit, edit.new, edit.old))
            edit.in_fork = False
            edit.stays_out = edit.in_base == edit.versions[-1] and edit.is_live

    def bump(self):
        if self.world.json("bump", "--branch", "fix").json["moved"]:
            self.world.merge_picks()
            self.fork_paths["a"] = self.upstream_paths["a"]
            for edit in self.changes:
                edit.in_fork = edit.is_live and not edit.stays_out
                edit.in_base = edit.is_live and edit.versions[-1]

    def assert_content(self):
        text = "".join(self.world.read(path, "develop") for path in self.fork_paths.values())
        assert [text.count(edit.new) for edit in self.own] == [1] * len(self.own)
        assert {e.number: text.count(e.new) for e in self.changes} == {
            e.number: e.in_fork for e in self.changes
        }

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


MOVES = [
    *[Model.land, Model.pick, Model.revert_upstream, Model.reland] * 2,
    *[Model.hand_pick, Model.squash_merge, Model.revert_in_fork] * 2,
    *[Model.rename_upstream, Model.rename_in_fork, Model.local_edit, Model.bump],
]


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.exhaustive) for seed in range(1, 12))]
)
def test_no_answer_contradicts_another_and_no_edit_is_lost(any_world, seed):
    model = Model(any_world, seed)

    for move in [Model.land] * 3 + model.dice.choices(MOVES, k=STEPS):
        move(model)
        model.assert_content()
    model.assert_answers_agree()
    model.land()
    model.bump()

    model.assert_content()
    model.assert_answers_agree()
