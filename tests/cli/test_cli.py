import os
import shlex
import subprocess
import sys

import pytest
import typer

from syncer.cli import app
from syncer.cli.app import COMMANDS
from tests.support.world import SYNCER, A, syncer


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_takes_the_common_options(command):
    words = syncer(command, "--help").out.replace(",", " ").split()

    assert {"--json", "--offline", "--config", "-C", "-v"} <= set(words)


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_an_example_that_parses(name):
    example = syncer(name, "--help").out.partition("Example:")[2]
    program, shown, *arguments = shlex.split(example.partition(">")[0])
    command = typer.main.get_command(app._app(name)).commands[name]

    assert (program, shown) == ("syncer", name)
    assert command.make_context(name, arguments).args == []


@pytest.mark.parametrize(
    ("name", "argument"), [("pick", "REF..."), ("validate", "[REV]"), ("land", "PR")]
)
def test_help_spells_an_argument_as_the_manual_does(name, argument):
    usage, *rows = syncer(name, "--help").out.splitlines()

    assert usage == f"Usage: syncer {name} [OPTIONS] {argument}"
    assert rows[rows.index("Arguments:") + 1].startswith(f"  {argument}  ")


def test_help_groups_the_commands_by_job():
    groups = syncer("--help").out.split("\n\n")
    [picking] = [group for group in groups if group.startswith("Pick:")]

    assert {"plan", "continue"} <= {row.split()[0] for row in picking.splitlines()}


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("syncer pr", ["propose"]), ("syncer validate --require e", ["emulated"])],
)
def test_a_shell_can_complete_commands_and_values(monkeypatch, typed, offered):
    monkeypatch.setenv("_SYNCER_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", typed)
    monkeypatch.setenv("COMP_CWORD", str(typed.count(" ")))

    assert syncer().out.split() == offered


@pytest.mark.parametrize("words", [["--help"], ["validate", "-h"]])
def test_help_imports_nothing_heavy(words):
    argv = [sys.executable, "-X", "importtime", *SYNCER[1:], *words]
    log = subprocess.run(argv, capture_output=True, text=True, check=True).stderr
    imported = {row.rpartition("|")[2].strip() for row in log.splitlines()}

    assert "typer" in imported
    assert imported.isdisjoint({"git", "github", "pydantic", "rich", "llvmlite"})


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["pick"], "Missing argument"),
        (["pick", "1", "--brnach", "x"], "--branch"),
        (["pikc"], "pikc"),
        (["pick", "non=sense"], "is not a REF"),
        (["pick", "1", "--branch", "a..b"], "not a valid branch name"),
        (["pick", "1", "--branch", ""], "not a valid branch name"),
        (["pick", "1", "--branch", "develop/x"], "beside 'develop'"),
        (["pick", "1", "--onto", "nowhere"], "'nowhere' is not a branch"),
        (["pick", "1", "--config", "nothing.toml"], "Cannot read"),
        (["validate", "--arch", "mi300"], "not a GPU name"),
        (["validate", "--require", "more"], "--require"),
        (["validate", "nowhere"], "'nowhere' is not a branch"),
        (["continue"], "No pick is paused"),
    ],
)
def test_bad_usage_is_one_json_object_and_status_2(world, arguments, cause):
    ran = world.json(*arguments, status=2)

    assert (ran.json["schema"], ran.json["error"]["code"]) == (1, "usage")
    assert cause in ran.message
    assert len(ran.err.splitlines()) == 1


def test_a_repeated_option_is_a_warning_and_the_last_wins(world):
    world.land(1, {A: "new\n"})
    repeated = ("--branch=a", "--exclude", "x", "--exclude", "y", "--json", "--branch", "b")

    ran = world.plan(1, *repeated)

    assert ran.json["branch"] == "b"
    assert [row for row in ran.err.splitlines() if "one value" in row] == [
        "warning: --branch takes one value, so only the last of 2 counts."
    ]


def test_outside_a_fork(tmp_path, bare_world):
    assert "not inside a git checkout" in syncer("plan", 1, "-C", tmp_path / "home", status=2).err
    assert "not a directory" in syncer("plan", 1, "-C", tmp_path / "nothing", status=2).err
    assert "syncer init" in syncer("plan", 1, "-C", bare_world.upstream.path, status=2).err


def test_without_git(tmp_path):
    env = {**os.environ, "PATH": str(tmp_path)}

    ran = subprocess.run([*SYNCER, "doctor"], env=env, capture_output=True, text=True)

    assert (ran.returncode, ran.stderr) == (
        5,
        "syncer: git is not on PATH. Install git 2.39 or later.\n",
    )


def test_upstreams_text_stays_text(world):
    title = "[/x] [bold] \x1b[31mred\x07 \u202e ##[error]"
    world.land(1, {A: "new\n", "llvm/a\n::error::b": "new\n"}, title=title)
    world.patch("Ours", {"llvm/a\n::error::b": "ours\n"})

    ran = world.syncer("plan", 1, status=3)

    assert r"[/x] [bold] \x1b[31mred\x07 \u202e #\x23[error] (#1)" in ran.out
    assert not any(row.lstrip().startswith("::") for row in (ran.out + ran.err).splitlines())
    assert world.plan(1, status=3).json["steps"][0]["subject"] == f"{title} (#1)"


def test_a_terminal_that_is_not_utf8(world):
    world.land(1, {"llvm/é": "new\n"}, title="Café")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}

    process = world.start("pick", 1, "--branch", "fix", env={**os.environ, **ascii_only})

    assert (process.communicate(), process.returncode)[1] == 0
    assert world.read("llvm/é") == "new\n"
    assert "Café" in world.fork.message("fix")
