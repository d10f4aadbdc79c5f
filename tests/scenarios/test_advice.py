"""Each advised command is run as it is printed, and must do what it was advised for.

Every test runs in each layout, and at each place that advice could lose on its way: `fork.branch`,
another target, the target of a second config, and a branch of changes. With EVERY_PAIR=1 in the
environment, it runs on every pair of those.
"""

import os
import shlex
import shutil
from itertools import count, product
from traceback import walk_stack

import pytest

from syncer.git.command import Git
from tests.support.advice import advice, commands_in, follow
from tests.support.bumps import pinning_by_text
from tests.support.repos import Repo
from tests.support.review import checking, configure, edit, revert, tracking
from tests.support.validation import toml
from tests.support.world import A, B, C, syncer

RELEASE, OTHER_CONFIG = "release/1", "other config.toml"
VENDORED = ("subtree", "plain")
PATCHABLE = (*VENDORED, "pinned-fork")
LAYOUTS = (*PATCHABLE, "pin")
TARGETS = ("default", "target", "config")
PLACES = (*TARGETS, "branch")
BUILD = "[build]\ncommands = " + toml([["true"]]) + "\n"
PASSING = BUILD + checking("echo fine")

_turns = count()


@pytest.fixture(autouse=True)
def pages_ask_git_nothing(monkeypatch):
    """A page only words a result, its advice included."""

    def guarded(method):
        def call(*arguments, **options):
            callers = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(None))
            assert not [name for name in callers if name.startswith("syncer.report.")]
            return method(*arguments, **options)

        return call

    for name in ("attempt", "object", "object_id"):
        monkeypatch.setattr(Git, name, guarded(getattr(Git, name)))


def everywhere(layouts=LAYOUTS, places=PLACES, quick=None):
    """Run a test for each layout and place. Only the `quick` pair is a default test."""
    turn = next(_turns)
    pairs = [
        (layouts[n % len(layouts)], places[(n + turn) % len(places)])
        for n in range(max(len(layouts), len(places)))
    ]
    pairs = list(product(layouts, places)) if os.environ.get("EVERY_PAIR") else pairs
    cases = [
        pytest.param(pair, id="-".join(pair), marks=() if pair == quick else pytest.mark.exhaustive)
        for pair in dict.fromkeys([*pairs, *filter(None, [quick])])
    ]
    return pytest.mark.parametrize("user", cases, indirect=True)


class User:
    """Works at one place of a fork whose base has PR 1."""

    def __init__(self, world, layout, place):
        self.world, self.layout, self.place = world, layout, place
        self.feature = world.land(1, edit(A, l5="feature"), "Add the feature")
        world.land(2, {"mlir/x": "two\n"})
        self._tables = ""
        if layout in VENDORED:
            (world.vendor if layout == "subtree" else world.clone)()
        else:
            pinning_by_text(world)
        if layout == "pinned-fork":
            self._tables = (
                f'[base]\nurl = "{world.upstream.clone(world.root / "llvm.git", "--bare").path}"\n'
            )
        self.repo = world.fork
        self.target = "develop" if place in ("default", "branch") else RELEASE
        self.branch = "work" if place == "branch" else self.target
        # With a commit of its own, each branch is nobody's ancestor.
        for name in (RELEASE, "work", "develop"):
            self.repo.git("switch", "-qC", name, "develop")
            self.repo.commit(f"Only on {name}", {"own": f"{name}\n"} if name != "work" else {})
        self.repo.git("branch", "-f", "work", "develop")
        self.flags = {
            "default": [],
            "target": ["--target", RELEASE],
            "config": ["--config", OTHER_CONFIG],
            "branch": ["--branch", "work"],
        }[place]
        self.configure()

    def configure(self, extra="", validating=PASSING):
        configure(self.world, self._tables + extra, ["gfx942"], validating)
        usual = self.repo.path / "syncer.toml"
        if self.place == "config":
            text = usual.read_text()
            usual.with_name(OTHER_CONFIG).write_text(text.replace('"develop"', f'"{RELEASE}"'))
            (self.repo.path / ".git/info").mkdir(exist_ok=True)
            (self.repo.path / ".git/info/exclude").write_text(f"{OTHER_CONFIG}\n")
            self.world.configure(self._tables)
        else:
            keys = '[fork]\nbranches = ["release/*"]\n'
            usual.write_text(usual.read_text().replace("[fork]\n", keys))

    def track(self, *refs, extra="", **keys):
        self.configure(extra + tracking(*refs, branches=[self.target], **keys))

    def run(self, command, *words, status=0):
        flags = self.flags
        if command in ("validate", "bisect", "check", "propose"):
            flags = flags if self.place == "config" else []
        elif command == "status" and words and words[0] != "--json":
            flags = flags or ["--target", "develop"]  # or every target would get advice
        return syncer(command, *words, *flags, "-C", self.repo.path, status=status)

    def status(self, *refs):
        return self.run("status", *refs, "--json").json

    def follow(self, command, status=0):
        return follow(self.repo, command, status)

    def make(self, command, *words):
        """Run a command that writes commits, and bring them to the branch."""
        self._merge(self.run(command, *words))

    def take(self, command):
        """The same for an advised command."""
        others = [name for name in ("develop", RELEASE, "work") if name != self.branch]
        before = self.repo.git("rev-parse", *others)
        ran = self.follow(command)
        if command.startswith("syncer"):
            self._merge(ran)
        assert self.repo.git("rev-parse", *others) == before

    def _merge(self, ran):
        made = advice(ran, "syncer validate").split()[2]
        if self.place == "branch":
            assert made == self.branch
        else:
            self.repo.git("switch", "-q", self.branch)
            self.repo.git("merge", "-q", "--ff-only", made)
            self.repo.git("switch", "-q", "develop")

    def patch(self, message, files):
        self.repo.git("switch", "-q", self.branch)
        commit = self.world.patch(f"[EXTERNAL] {message}", files)
        self.repo.git("switch", "-q", "develop")
        return commit

    def upstream_acts(self, kind, commit, number, path, line):
        """Upstream fixes, reverts or relands a PR. Returns the commit that does so."""
        fixed = edit(path, l5=line, l20="its fix")
        if kind == "fixed":
            return self.world.land(20, fixed, f"Fix a crash after #{number}")
        reverted = revert(self.world, commit)
        subject = self.world.upstream.git("log", "-1", "--format=%s", commit)
        return (
            self.world.land(20, fixed, f'Reapply "{subject}"') if kind == "relanded" else reverted
        )


@pytest.fixture
def user(request, bare_world):
    return User(bare_world, *request.param)


@pytest.fixture
def hub(user, github, monkeypatch):
    from tests.support.fork_hub import ForkHub

    monkeypatch.setenv("GITHUB_TOKEN", ForkHub.TOKEN)
    github.fork = ForkHub(github, user.world)
    return github.fork


def test_commands_are_found_wherever_they_are_printed():
    text = "Run `git a`.\nNext       syncer b  # why\n  x. Next: syncer c 1\n```\nsyncer d\n```"
    assert commands_in(text) == ["git a", "syncer b", "syncer c 1", "syncer d"]


@everywhere(quick=("subtree", "config"))
def test_status_brings_a_change_with_what_it_needs_and_its_fix(user):
    user.world.land(3, edit(B, l5="three"))
    user.world.land(4, edit(B, l5="four"))
    user.world.land(5, edit(B, l5="four", l20="fix"), "Fix a crash after #4")

    user.take(advice(user.run("status", 4), "syncer"))

    [change] = user.status(4)["changes"]
    assert change["fork"] in ("picked", "base")
    assert (change["next"], change["follow_ups"]) == (None, [])


@everywhere(places=TARGETS)
def test_status_ends_the_tracking_of_what_the_base_has(user):
    user.track(1)
    user.follow(advice(user.run("status"), "syncer"))
    assert user.status()["changes"] == []


@everywhere()
def test_scan_offers_three_commands(user):
    user.world.land(3, edit(B, l5="three"))
    user.world.land(4, edit(C, l5="four"))
    user.configure(f'[[watch]]\npaths = ["llvm/lib"]\nbranches = ["{user.target}"]\n')
    show, take, decline = commands_in(user.run("scan").out)

    user.take(take.replace("REF", "3"))
    [shown] = user.follow(show.replace("REF", "3 --json")).json["changes"]
    assert shown["fork"] in ("picked", "base")
    user.follow(decline.replace("REF", "4"))

    assert not any(change["offered"] for change in user.run("scan", "--json").json["changes"])


@pytest.mark.parametrize("kind", ["fixed", "reverted", "relanded"])
@everywhere(PATCHABLE)
def test_a_warning_about_a_pick(user, kind):
    picked = user.world.land(3, edit(B, l5="three"))
    user.make("pick", 3)
    user.upstream_acts(kind, picked, 3, B, "three")

    user.take(advice(user.run("status"), ("syncer pick", "syncer bump")))

    after = user.status(3)
    assert (after["warnings"], after["changes"][0]["next"]) == ([], None)


@pytest.mark.parametrize("kind", ["fixed", "reverted", "relanded"])
@everywhere(PATCHABLE)
def test_a_warning_about_a_local_revert(user, kind):
    user.make("revert", 1)
    user.upstream_acts(kind, user.feature, 1, A, "feature")

    user.take(advice(user.run("status"), ("syncer pick", "syncer bump")))

    after = user.status(1)
    assert (after["warnings"], after["changes"][0]["next"]) == ([], None)
    assert (after["changes"][0]["fork"] in ("picked", "base")) is (kind != "reverted")


@everywhere(PATCHABLE)
def test_status_brings_back_a_change_that_the_fork_reverted(user):
    user.make("revert", 1)
    user.take(advice(user.run("status", 1), "syncer"))
    assert user.status(1)["changes"][0]["fork"] in ("picked", "base")


@everywhere(PATCHABLE)
def test_a_pick_of_a_reverted_change_that_the_fork_holds(user):
    picked = user.world.land(3, edit(B, l5="three"))
    user.make("pick", 3)
    revert(user.world, picked)

    user.take(advice(user.run("pick", 3, status=4), "syncer pick"))

    assert user.status()["warnings"] == []


@everywhere(PATCHABLE)
def test_a_revert_of_a_pick(user):
    user.world.land(3, edit(B, l5="three"))
    user.make("pick", 3)

    user.take(advice(user.run("revert", 3, status=4), ("git", "syncer")))

    assert user.status(3)["changes"][0]["fork"] in ("reverted", "absent")


@everywhere(PATCHABLE)
def test_an_open_pr_is_picked_and_undone_once_it_is_closed(user, github):
    github.open(7, [("Seven", edit(B, l5="seven"))])
    user.take(advice(user.run("status", 7), "syncer"))
    assert user.status(7)["changes"][0]["fork"] == "picked"

    github.pulls[7].state = "closed"
    user.take(advice(user.run("status", 7), ("git", "syncer")))
    assert user.status(7)["changes"][0]["next"] is None


@everywhere(["pin"])
def test_a_pick_into_a_pin_with_no_fork_of_llvm(user):
    user.world.land(3, edit(B, l5="three"))
    user.take(advice(user.run("pick", 3, status=2), "syncer"))
    assert user.status(3)["changes"][0]["fork"] == "base"


@everywhere()
def test_a_workaround_is_undone(user):
    user.repo.git("switch", "-q", user.branch)
    workaround = user.repo.commit("Work around it", {"workaround": "yes\n"})
    user.repo.git("switch", "-q", "--detach", "develop")
    user.track(1, workaround=workaround)

    user.take(advice(user.run("status"), "git"))

    assert user.status()["changes"][0]["workaround"]["state"] == "undone"


@everywhere(PATCHABLE)
def test_a_bump_that_drops_a_pick_offers_its_reland(user):
    picked = user.world.land(3, edit(B, l5="three"))
    user.make("pick", 3)
    user.upstream_acts("relanded", picked, 3, B, "three")

    bumped = user.run("bump", user.world.upstream.sha("main^"))
    branch = advice(bumped, "syncer validate").split()[2]
    user.follow(advice(" ".join(bumped.out.split()), "syncer pick"))

    user.flags = [*(user.flags if user.place != "branch" else []), "--branch", branch]
    assert user.status(3)["changes"][0]["fork"] == "picked"
    assert user.status()["base"] == user.world.upstream.sha("main^")


@everywhere(PATCHABLE)
def test_a_bump_names_the_command_that_lists_the_patches(user):
    user.make("revert", 1)
    user.world.land(3, edit(B, l5="three"))

    listed = user.follow(advice(user.run("bump", "--drop", "none", status=2), "syncer"))

    assert "Add the feature" in listed.out


@everywhere()
def test_each_next_step_leads_from_a_change_to_its_pull_request(user, hub):
    user.world.land(3, edit(B, l5="three"))

    ran = user.run("status", 3)
    for step in ("syncer", "syncer validate", "syncer propose"):
        ran = user.follow(advice(ran, step))

    [pull] = hub.tracker.pulls
    assert pull.base == user.target
    assert hub.latest("syncer/gfx942").state == "success"


@everywhere(places=TARGETS)
def test_a_target_that_passes_is_not_to_be_proposed(user):
    assert commands_in(user.run("validate", user.target).out) == []


@everywhere(PATCHABLE)
def test_bisect_offers_a_revert_that_mends_the_bump(user):
    copy = f"cp {user.world.place(B)} {{build}}/b"
    if user.layout not in VENDORED:
        copy = f"git -C {{pin_url}} show {{pin}}:{B} > {{build}}/b"
    build = f"[build]\ncommands = {toml([['sh', '-c', copy]])}\n"
    user.configure(validating=build + checking("! grep -q BROKEN build/b && echo fine"))
    user.world.land(3, edit(B, l5="BROKEN"))
    user.world.land(4, edit(C, l5="four"))

    failed = user.follow(advice(user.run("bump"), "syncer validate"), status=1)
    [again, bisect] = list(dict.fromkeys(commands_in(failed.out)))[:2]
    user.follow(again, status=1)
    reverted = user.follow(advice(user.follow(bisect), "syncer revert"))
    passed = user.follow(advice(reverted, "syncer validate"))

    branch = advice(passed, "syncer propose").split()[2]
    assert branch == bisect.split()[2]
    assert user.run("check", branch, "--json").json["problems"] == []


@everywhere(PATCHABLE)
def test_check_advises_what_mends_the_branch(user):
    picked = user.world.land(3, edit(B, l5="three"))
    branch = advice(user.run("pick", 3), "syncer validate").split()[2]
    revert(user.world, picked)

    [problem] = user.run("check", branch, "--json", status=1).json["problems"]
    user.follow(advice(problem["message"], "syncer"))

    user.run("check", branch)


@everywhere(["subtree"], TARGETS)
def test_check_advises_a_split_of_the_branch_that_it_checked(user):
    user.repo.git("switch", "-qc", "mixed", user.target)
    user.repo.commit("[EXTERNAL] Both", {user.world.place(B): "b\n", "mine": "mine\n"})
    user.repo.git("switch", "-q", "develop")

    [problem] = user.run("check", "mixed", "--json", status=1).json["problems"]
    user.follow(advice(problem["message"], "syncer"))

    assert user.repo.sha("mixed-upstream^") == user.repo.sha(user.target)


@pytest.mark.parametrize("verb", ["continue", "skip", "abort"])
@everywhere(PATCHABLE)
def test_the_ways_out_of_a_pause_while_another_waits(user, verb):
    user.world.land(3, edit(B, l5="three"))
    user.world.land(4, edit(B, l5="four"))
    user.world.syncer("pick", 4, "--branch", "another", status=3)
    paused = user.run("pick", 4, status=3)
    worktree = user.run("pick", 4, "--json", status=3).worktree
    if verb == "continue":
        worktree.write({user.world.place(B): "resolved\n"})

    ended = user.follow(advice(paused, f"syncer {verb}"))

    if verb == "continue":
        user.follow(advice(ended, "syncer validate"))
    assert user.world.json("abort").json["branch"] == "another"


@everywhere(PATCHABLE)
def test_a_refused_continue_and_doctor_name_their_pause(user):
    user.world.land(3, edit(B, l5="three"))
    user.world.land(4, edit(B, l5="four"))
    user.world.syncer("pick", 4, "--branch", "it's;another", status=3)
    paused = user.run("pick", 4, status=3)
    refused = user.follow(advice(paused, "syncer continue"), status=3)
    checks = user.world.json("doctor", status=None).json["checks"]

    user.follow(advice(" ".join(check["message"] for check in checks), "syncer continue"), status=3)
    Repo(shlex.split(advice(paused, "cd "))[1]).write({user.world.place(B): "resolved\n"})
    user.follow(advice(refused, "syncer continue"))

    assert user.world.json("abort").json["branch"] == "it's;another"


@everywhere(PATCHABLE, TARGETS)
def test_the_next_step_leads_out_of_a_worktree_that_is_gone(user):
    user.world.land(3, edit(B, l5="three"))
    user.world.land(4, edit(B, l5="four"))
    paused = user.run("pick", 4, status=3)
    worktree = Repo(shlex.split(advice(paused, "cd "))[1])
    worktree.write({user.world.place(B): "resolved\n"})

    ended = follow(worktree, advice(paused, "syncer continue"))

    assert not worktree.path.exists()
    assert "syncer propose" in follow(worktree, advice(ended, "cd ")).out


@everywhere(VENDORED, TARGETS)
def test_a_checkout_without_the_config_is_told_where_it_is(user):
    user.repo.git("add", "-f", "syncer.toml")
    user.repo.commit_index("Add the config")
    user.repo.git("switch", "-q", RELEASE)

    user.follow(advice(user.world.syncer("status", status=2), "git"))

    user.run("status")


def clone_that_is_behind(user, hub):
    """The target moves on, and the user has only fetched."""
    person = hub.repo.clone(user.world.root / "person", "-b", user.target)
    person.commit("Move on", {"later": "later\n"})
    person.git("push", "-q")
    shutil.rmtree(person.path)
    user.repo.git("fetch", "-q", "origin")


def notice(hub):
    """The commands of the newest issue or comment."""
    texts = [issue.body for issue in hub.tracker.issues]
    texts += (text for pull in hub.tracker.pulls for text in pull.comments.values())
    return commands_in(texts[-1].partition("`git fetch`")[2])


@everywhere(VENDORED, TARGETS)
@pytest.mark.parametrize("kind", ["pick", "bump"])
def test_the_notice_of_a_conflict(user, hub, kind):
    user.patch("Ours", edit(B, l5="ours"))
    hub.push(user.target)
    clone_that_is_behind(user, hub)
    user.world.land(3, edit(B, l5="three"))
    if kind == "pick":
        user.track(3)
    else:
        user.configure("[schedule]\nbump_days = 0\n")
    user.flags = user.flags or ["--target", "develop"]
    user.run("run", status=3)
    user.world.syncer("pick", 3, "--onto", user.target, "--branch", "another", status=3)
    take_over, hand_back = notice(hub)

    user.follow(f"{take_over} --json", status=3).worktree.write({user.world.place(B): "both\n"})
    user.follow(hand_back)

    [pull] = hub.tracker.pulls
    assert pull.base == user.target
    assert hub.repo.read(pull.branch, "later") == "later\n"
    user.run("run")


@everywhere(places=TARGETS)
def test_the_notice_of_a_workaround_that_conflicts(user, hub):
    user.repo.git("switch", "-q", user.target)
    workaround = user.repo.commit("Work around it", {"own": "workaround\n"})
    user.repo.commit("Build on it", {"own": "workaround, and more\n"})
    user.repo.git("switch", "-q", "develop")
    hub.push(user.target)
    user.track(1, workaround=workaround)
    user.run("run", status=3)
    take_over, hand_back = notice(hub)

    user.follow(take_over, status=1)
    user.repo.write({"own": "more\n"})
    user.repo.git("add", "own")
    user.follow(hand_back)

    [pull] = hub.tracker.pulls
    assert (pull.base, hub.repo.read(pull.branch, "own")) == (user.target, "more\n")


@everywhere(places=TARGETS)
def test_the_notice_of_a_failure_and_the_refusal_to_land(user, hub, monkeypatch):
    user.world.land(3, edit(B, l5="three"))
    flaky = BUILD + checking(
        '[ -z "$FLAKY" ] || ! git log -1 --format=%s | grep -qv Only && echo fine'
    )
    user.configure(tracking(3, branches=[user.target]), flaky)
    monkeypatch.setenv("FLAKY", "1")
    user.run("run", status=1)
    monkeypatch.delenv("FLAKY")
    user.repo.git("fetch", "-q", "origin")

    take_over, hand_back = notice(hub)
    user.follow(take_over)
    user.follow(hand_back)

    [pull] = hub.tracker.pulls
    person = hub.repo.clone(user.world.root / "person", "-b", pull.branch)
    person.commit("One more", {"more": "more\n"})
    person.git("push", "-q")
    user.follow(advice(user.run("land", pull.number, status=1), "syncer"))
    user.run("land", pull.number)
    assert hub.repo.read(user.target, "more") == "more\n"


@pytest.mark.parametrize("kind", ["fixed", "reverted", "relanded"])
@everywhere(PATCHABLE, TARGETS)
def test_the_note_of_a_run_about_a_local_revert(user, hub, kind):
    branch = advice(user.run("revert", 1), "syncer validate").split()[2]
    user.run("validate", branch)
    user.run("land", user.run("propose", branch, "--json").json["pr"])
    user.repo.git("fetch", "-q", "origin")
    user.upstream_acts(kind, user.feature, 1, A, "feature")

    ran = user.run("run")
    for step in ("syncer", "syncer validate", "syncer propose"):
        ran = user.follow(advice(ran, step))
    user.run("land", hub.tracker.pulls[-1].number)

    assert user.run("run", "--json").json["asides"] == []


@everywhere(["pinned-fork"], ["config"], quick=("pinned-fork", "config"))
def test_the_command_that_pushes_a_new_pin_keeps_the_config(user):
    user.world.land(3, edit(B, l5="three"))

    words = shlex.split(advice(user.run("pick", 3), "syncer propose"))

    assert words[words.index("--config") + 1].endswith(OTHER_CONFIG)
