"""The whole story, through action.yml's own scripts, from a checkout like actions/checkout's.

The steps that use other actions are done here: they find Python, and keep the cache.
"""

import base64
import json
import os
import re
import shutil
import site
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from syncer.process import Processes
from tests.support import llvm
from tests.support.fork_hub import ForkHub
from tests.support.repos import Repo
from tests.support.review import checking, configure, edit, revert, tracking
from tests.support.world import A, require

PROJECT = Path(__file__).parents[2]
ACTION = yaml.safe_load((PROJECT / "action.yml").read_text())


class Runner:
    def __init__(self, world, hub, git_server):
        self.world, self.hub, self.server = world, hub, git_server
        self.temp, self.action = world.root / "temp", world.root / "action"
        self.temp.mkdir()
        for folder in ("syncer", "config"):
            shutil.copytree(PROJECT / folder, self.action / folder, symlinks=True)
        for file in ("pyproject.toml", "README.md", "constraints.txt"):
            shutil.copy(PROJECT / file, self.action)
        install, self._run = (step for step in ACTION["runs"]["steps"] if "run" in step)
        # With no index, the dependencies are the ones that the tests run with.
        self._env = {"PYTHONPATH": os.pathsep.join(site.getsitepackages()), "PIP_NO_INDEX": "1"}
        self._env |= {
            "PIP_NO_DEPS": "1",
            "PIP_NO_BUILD_ISOLATION": "0",
            "PIP_IGNORE_INSTALLED": "1",
        }
        assert self._execute(install, {}, world.root).returncode == 0

    def job(self, status=0, **inputs):
        checkout = self.world.root / "checkout"
        shutil.rmtree(checkout, ignore_errors=True)
        # The token that the checkout leaves behind cannot push.
        self.server.password = "the checkout's"
        header = base64.b64encode(b"x-access-token:the checkout's").decode()
        options = ("--depth=1", "--filter=blob:none", "--sparse", "-c")
        options += (f"http.{self.server.url}/.extraheader=AUTHORIZATION: basic {header}",)
        self.world.fork.git("clone", "-q", *options, f"{self.server.url}/origin.git", checkout)
        self.server.password = self.hub.TOKEN
        for file in ("output", "summary"):
            (self.temp / file).write_text("")
        ran = self._execute(self._run, {"token": self.hub.TOKEN, **inputs}, checkout)
        assert ran.returncode == status, ran.stdout
        summary, outputs = ((self.temp / file).read_text() for file in ("summary", "output"))
        assert self.hub.TOKEN not in ran.stdout + summary + (checkout / ".git/config").read_text()
        assert not any(row.strip().startswith("::") for row in ran.stdout.splitlines())
        values = dict(row.split("=", 1) for row in outputs.splitlines())
        return {**values, "summary": summary}

    def _execute(self, step, inputs, folder):
        defaults = {name: facts["default"] for name, facts in ACTION["inputs"].items()}
        values = {f"inputs.{name}": value for name, value in (defaults | inputs).items()}
        values |= {"runner.temp": self.temp, "github.action_path": self.action}
        values["steps.python.outputs.python-path"] = sys.executable
        env = {k: v for k, v in os.environ.items() if k != "GITHUB_TOKEN"} | self._env
        env |= {
            "GITHUB_ACTIONS": "true",
            "GITHUB_SERVER_URL": self.server.url,
            "GITHUB_ACTION_PATH": str(self.action),
            "GITHUB_OUTPUT": str(self.temp / "output"),
            "GITHUB_STEP_SUMMARY": str(self.temp / "summary"),
            "RUNNER_TEMP": str(self.temp),
        }
        for name, text in step["env"].items():
            env[name] = re.sub(r"\$\{\{ (.*?) }}", lambda found: str(values[found[1]]), text)
        shell = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
        return subprocess.run(
            shell, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )


@pytest.mark.exhaustive
def test_from_an_open_pr_to_its_revert(world, hub, github, git_server):
    github.open(7, [("Fix it", edit(A, l5="fixed"))])
    configure(world)
    config = world.fork.path / "syncer.toml"
    config.write_text(config.read_text().replace("[fork]", f'[fork]\nrepo = "{hub.REPO}"'))
    world.json("track", 7, "--reason", "gfx950")
    world.fork.git("add", "syncer.toml")
    world.fork.commit("Track it")
    world.fork.pad(f"Later work {number}" for number in range(20))
    hub.push("develop")
    runner = Runner(world, hub, git_server)
    assert runner.job()["changed"] == "false"

    [landed] = github.merge(7, "squash", "::error::Fix $(it) | <b> (#7)")
    outputs = runner.job()

    [pull] = hub.tracker.pulls
    assert outputs.keys() >= ACTION["outputs"].keys()
    assert (outputs["pull-requests"], outputs["status"]) == (f"[{pull.number}]", "0")
    assert json.loads(Path(outputs["report"]).read_text())["branches"][0]["verdict"] == "passed"
    assert "opened PR 1" in outputs["summary"]
    assert hub.repo.git("log", "-1", "--format=%cn", pull.branch) == "github-actions[bot]"

    hub.writes.clear()
    assert (runner.job()["changed"], hub.writes) == ("false", [])

    world.json("land", pull.number)
    revert(world, landed)
    runner.job()

    undo = hub.tracker.pulls[-1]
    assert undo.title.startswith('[UPSTREAM] Revert "::error::Fix $(it) | <b>')
    assert "Upstream has reverted PR [7]" in undo.body
    assert hub.repo.read(undo.branch, world.place(A)) == edit(A)[A]
    stopped = runner.job(status=2, refs="--help; $(id)")
    assert (stopped["branches"], "is not a REF" in stopped["summary"]) == ("[]", True)


@pytest.mark.exhaustive
@pytest.mark.parametrize("preset", ["llvm", "rocmlir"])
def test_a_presets_first_night_on_a_runner_without_rocm(
    bare_world, github, git_server, monkeypatch, preset
):
    require("ccache")
    processors = {"llvm/lib/Target/AMDGPU/GCNProcessors.td": '"gfx1030"\n'}
    world = llvm.add_llvm(bare_world, processors).vendor()
    with (world.upstream.path / "llvm/CMakeLists.txt").open("a") as build:
        build.write('message("libraries: [$ENV{LD_LIBRARY_PATH}]")\n')
    test = {f"{llvm.TESTS}/new.ll": llvm.checking_for("s_endpgm")}
    world.land(7, llvm.VECTOR_LOADS | test)
    hub = github.fork = ForkHub(github, world)
    places = ("--url", world.upstream.path, "--base-url", world.upstream.path)
    world.json("init", "--force", "--preset", preset, *places)
    config = world.fork.path / "syncer.toml"
    text = config.read_text().replace("amd-staging", "main")
    config.write_text(text.replace("[fork]", f'[fork]\nrepo = "{hub.REPO}"') + tracking(7))
    world.fork.git("add", "syncer.toml")
    world.fork.commit("Set up")
    hub.push("develop")
    monkeypatch.setenv("LD_LIBRARY_PATH", "/the/runners/own")
    runner = Runner(world, hub, git_server)

    outputs = runner.job()

    status = hub.latest("syncer/gfx1030")
    assert status.state == ("success" if preset == "llvm" else "pending")
    assert "lit 1/1" in status.description
    assert ("rocmlir is left for" in outputs["summary"]) == (preset == "rocmlir")
    logs = (world.root / "checkout").glob(".git/syncer/build/logs/*")
    assert any("libraries: [/the/runners/own]" in log.read_text() for log in logs)
    assert "compiled" not in outputs and any(runner.temp.glob("syncer-cache/compiler/ccache/*"))
    again = runner.job()
    assert (again["changed"], again["compiled"]) == ("false", "nothing")


@pytest.mark.exhaustive
def test_a_hosted_runner_stops_in_time_to_save_the_compiler_cache(
    world, hub, git_server, monkeypatch
):
    world.land(7, edit(A, l5="fixed"))
    script = "mkdir -p $CCACHE_DIR; touch $CCACHE_DIR/object; sleep 600"
    slow = f'[build]\ncommands = [["sh", "-c", "{script}"]]\n'
    configure(world, tracking(7), validating=slow + checking("echo fine"))
    config = world.fork.path / "syncer.toml"
    config.write_text(config.read_text().replace("[fork]", f'[fork]\nrepo = "{hub.REPO}"'))
    world.fork.git("add", "syncer.toml")
    world.fork.commit("Set up")
    hub.push("develop")
    monkeypatch.setenv("RUNNER_ENVIRONMENT", "github-hosted")

    outputs = Runner(world, hub, git_server).job(status=124, **{"time-limit": "0.3"})

    assert "The next run goes on" in outputs["summary"]
    assert "compiled" not in outputs, "the step that saves the cache would be skipped"


def test_only_syncers_own_python_gets_its_libraries(monkeypatch):
    monkeypatch.setenv("SYNCER_PYTHON_LIB", "/tool/cache/lib")
    monkeypatch.setenv("LD_LIBRARY_PATH", "/tool/cache/lib")
    show = "import os; print(os.environ['LD_LIBRARY_PATH'])"

    with Processes() as processes:
        assert processes.run([sys.executable, "-c", show]).log == "/tool/cache/lib"
        assert "/tool/cache" not in processes.run(["env"]).log


def test_the_workflow_names_the_commit_that_pip_installed(world, monkeypatch, tmp_path):
    origin = {"url": "https://github.com/ROCm/syncer.git", "vcs_info": {"commit_id": "1" * 40}}
    Repo(tmp_path / "site/upstream_syncer-0.1.0.dist-info").write(
        {
            "METADATA": "Name: upstream-syncer\nVersion: 0.1.0\n",
            "direct_url.json": json.dumps(origin),
        }
    )
    monkeypatch.syspath_prepend(tmp_path / "site")

    [path] = world.json("init", "--workflow", "schedule").json["workflows"]

    assert f"uses: ROCm/syncer@{'1' * 40}" in Path(path).read_text()


def test_every_dependency_is_pinned_within_its_range():
    rows = (row.split("==") for row in (PROJECT / "constraints.txt").read_text().split())
    pins = {canonicalize_name(name): version for name, version in rows}
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())

    for wanted in map(
        Requirement, project["project"]["dependencies"] + project["build-system"]["requires"]
    ):
        assert pins[canonicalize_name(wanted.name)] in wanted.specifier


def test_init_writes_the_schedule(world):
    before = (world.fork.path / "syncer.toml").read_text()

    world.json("init", "--workflow", "schedule", "--action", "ROCm/syncer@v1")

    workflow = yaml.safe_load(
        (world.fork.path / ".github/workflows/syncer-schedule.yml").read_text()
    )
    step = workflow["jobs"]["run"]["steps"][-1]
    assert (step["uses"], step["with"].keys() <= ACTION["inputs"].keys()) == (
        "ROCm/syncer@v1",
        True,
    )
    assert "actions" not in workflow["jobs"]["run"]["permissions"] and "env" not in step
    assert (world.fork.path / "syncer.toml").read_text() == before
    assert "exists already" in world.json("init", "--workflow", "schedule", status=4).message
