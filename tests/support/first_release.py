"""Saving and restoring what a release leaves behind, and describing its interface.

tests/first_release/record.py runs this under the first release too, so it uses only what both have.
"""

import base64
import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import typer
import yaml

from syncer.cli import app
from tests.support.review import BUILD, checking, configure, edit, revert
from tests.support.validation import CASE, DATA, ONE_KERNEL, tools
from tests.support.world import A, B, C

STORED = DATA / "first-release"
_REPOSITORIES = ("upstream", "fork", "origin.git")


def _placeholders(world):
    """What a stored file has in place of each path and host."""
    values = {"<root>": str(world.root), "<github>": "github.com"}
    return values | ({"<jenkins>": url} if (url := os.environ.get("JENKINS_URL")) else {})


def store(world, name, content):
    text = content if isinstance(content, str) else json.dumps(content, indent=1) + "\n"
    for placeholder, value in _placeholders(world).items():
        text = text.replace(value, placeholder)
    assert str(world.root.parent) not in text
    (STORED / name).write_text(text)


def stored(world, name):
    text = (STORED / name).read_text()
    for placeholder, value in _placeholders(world).items():
        text = text.replace(placeholder, value)
    return text


def save(world, name, hub=None):
    """Store the repositories, with syncer's files in them, and the statuses, PRs and issues."""
    state = {"directories": [], "text": {}, "base64": {}}
    for repository in filter(Path.exists, (world.root / name for name in _REPOSITORIES)):
        for path in sorted(repository.rglob("*")):
            key = str(path.relative_to(world.root))
            if path.is_dir():
                state["directories"] += [] if any(path.iterdir()) else [key]
            elif b"\0" in (content := path.read_bytes()) or "/objects/" in key:
                state["base64"][key] = base64.b64encode(content).decode()
            else:
                state["text"][key] = content.decode(errors="surrogateescape")
    if hub:
        fields = ("sha", "state", "context", "description", "url")
        state["statuses"] = [{key: getattr(s, key) for key in fields} for s in hub.statuses]
        state["items"] = [vars(item) for item in hub.tracker.items.values()]
    store(world, f"{name}.json", state)


def restore(world, name, hub=None):
    """Put what `save` stored in the place of this world's repositories."""
    state = json.loads(stored(world, f"{name}.json"))
    for repository in filter(Path.exists, (world.root / name for name in _REPOSITORIES)):
        shutil.rmtree(repository)
    files = {key: text.encode(errors="surrogateescape") for key, text in state["text"].items()}
    files |= {key: base64.b64decode(text) for key, text in state["base64"].items()}
    for key in state["directories"]:
        (world.root / key).mkdir(parents=True)
    for key, content in files.items():
        (world.root / key).parent.mkdir(parents=True, exist_ok=True)
        (world.root / key).write_bytes(content)
    for status in state.get("statuses", ()):
        hub.add_status(**status)
    for item in state.get("items", ()):
        comments = {int(number): body for number, body in item["comments"].items()}
        hub.tracker.items[item["number"]] = SimpleNamespace(**item | {"comments": comments})


def interface():
    """Each command, flag and positional argument, and the Action's inputs and outputs."""
    top = typer.main.get_command(app._app(""))
    names = {f"syncer {flag}" for parameter in top.params for flag in parameter.opts}
    for name, command in top.commands.items():
        options = [p for p in command.params if p.param_type_name == "option"]
        names |= {name, *(f"{name} {flag}" for p in options for flag in p.opts + p.secondary_opts)}
        names |= {f"{name} argument {n + 1}" for n in range(len(command.params) - len(options))}
    action = yaml.safe_load((DATA.parents[1] / "action.yml").read_text())
    return names | {
        f"action {kind} {key}" for kind in ("inputs", "outputs") for key in action[kind]
    }


def key_paths(value, path=""):
    """The nested keys of a JSON value, as in `steps.commit`."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from (f"{path}{key}", *key_paths(inner, f"{path}{key}."))
    elif isinstance(value, list):
        for inner in value:
            yield from key_paths(inner, path)


def json_keys(world):
    """Run every command but the slow `demo`, and return the keys that each printed."""
    keys = {}

    def call(command, *args, status=0):
        ran = world.json(command, *args, status=status)
        keys.setdefault(command, set()).update(key_paths(ran.json))
        return ran

    world.patch("[EXTERNAL] Ours", edit(A, l5="ours"))
    workaround = world.fork.commit("Work around it", {"workaround": "x\n"})
    world.fork.git("push", "-q", "origin", "develop")
    first = world.land(1, edit(B, l5="one"))
    world.land(2, edit(A, l5="two"))
    world.land(3, edit(C, l5="three"))
    world.land(4, edit(C, l5="four"), body="A follow-up to #3.")
    world.land(5, {"llvm/bad": "BROKEN\n"})
    call("init", "--force", "--url", world.upstream.path)
    watch = '[[watch]]\npaths = ["llvm"]\n'
    check = checking("test ! -e external/llvm-project/llvm/bad && echo fine")
    configure(world, watch, ["gfx942"], BUILD + check)
    call("doctor")
    call("scan")
    call("track", 2, "--workaround", workaround)
    call("track", 1, 3)
    call("untrack", 3)
    call("decline", 4, "--reason", "Not needed")
    call("status")
    call("run", "--dry-run", status=3)
    for refs in ([2], [3], [4]):
        call("plan", *refs, status=None)

    for ending in ("abort", "skip", "continue"):
        paused = call("pick", 2, 3, "--branch", ending, status=3)
        if ending == "continue":
            paused.worktree.write({world.place(A): "resolved\n"})
        call(ending)

    call("pick", 1, 5, "--branch", "broken")
    report = world.root / "report.json"
    call("validate", "broken", "--against", "develop", "--report", report, status=1)
    call("report", report, status=1)
    call("bisect", "broken")
    world.fork.git("switch", "-qc", "mixed")
    world.fork.commit("Both", {world.place(C): "ours\n", "own": "ours\n"})
    call("check", status=1)
    call("split")
    world.fork.git("switch", "-q", "develop")

    call("pick", 1, "--branch", "fix")
    call("validate", "fix")
    call("land", call("propose", "fix").json["pr"])
    world.fork.git("pull", "-q", "--ff-only", "origin", "develop")
    call("run", status=1)
    revert(world, first)
    call("status", 1)
    call("carried", first, "--diff", "--export", world.root / "patches")
    call("bump", "--branch", "bump", status=3)

    world.configure(ONE_KERNEL)
    call("validate", "--toolchain", tools(22), "--arch", "gfx942", "--shard", "1/1")
    call("kernel", "--arch", "gfx942", "--case", f"{CASE} --form direct")
    return keys
