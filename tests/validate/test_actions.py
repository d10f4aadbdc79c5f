import json
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from tests.support.validation import CASE, INSTALL, by_gpu, fault, only, toml
from tests.support.world import syncer

DISPATCH = "POST .*/dispatches"
CONFIG = f"""[validate]
gpus = ["gfx942", "gfx950"]
[build]
commands = {toml([[INSTALL, "{build}"]])}
[validator.gpus]
kind = "actions"
poll = 0.01
"""


@pytest.fixture
def actions(world, hub):
    world.configure(CONFIG)
    return hub


def validate(world, *args, status=0):
    return world.json("validate", *args, status=status)


def trigger(world, *args, status=0):
    return validate(world, "--no-wait", *args, status=status)


def finish(hub, run, conclusion="success", gpus=None, **changes):
    """End a run with a real report for each GPU."""
    for gpu in gpus or json.loads(run.inputs["gpus"]):
        options = (run.inputs["commit"], "--validator", "rocmlir", "--case", CASE, "--arch", gpu)
        report = validate(hub.world, *options, status=None).json
        hub.upload(run, f"syncer-report-{gpu}", {"0.json": json.dumps({**report, **changes})})
    run.conclusion = conclusion


def test_the_status_is_the_record_for_a_later_call_from_another_machine(world, actions):
    started = trigger(world)

    [run] = actions.runs
    assert (started.json["verdict"], only(started)["url"]) == ("pending", run.url)
    assert [(s.state, s.url) for s in actions.statuses] == [("pending", None), ("pending", run.url)]
    assert run.inputs["commit"] == world.fork.sha()
    assert trigger(world).json["verdict"] == "pending"
    assert len(actions.statuses) == 2

    finish(actions, run)
    world.fork = actions.repo.clone(world.root / "elsewhere")
    world.configure(f'repo = "{actions.REPO}"\n{CONFIG}')
    collected = validate(world)

    assert by_gpu(collected) == dict.fromkeys(["gfx942", "gfx950"], ("passed", "compiled"))
    assert (len(actions.runs), actions.latest("syncer/gpus").state) == (1, "success")
    assert actions.latest("syncer/gpus").url == run.url


def test_it_waits_through_an_outage(world, actions, github):
    trigger(world)
    finish(actions, run := actions.runs[0], conclusion=None)
    polls = []

    def on_poll(_):
        polls.append(1)
        if len(polls) == 2:
            github.fail("GET .*/runs/", 501, times=6)
        run.conclusion = "success" if len(polls) > 3 else None

    actions.on_poll = on_poll

    assert validate(world).json["verdict"] == "passed"


@pytest.mark.parametrize("is_old", [False, True], ids=["new", "old"])
def test_two_dispatches_each_follow_their_own_run(world, actions, is_old):
    actions.server.is_old = is_old

    urls = [only(trigger(world, "--arch", gpu))["url"] for gpu in ("gfx942", "gfx950", "gfx942")]

    assert urls == [actions.runs[0].url, actions.runs[1].url, actions.runs[0].url]
    assert {status.context for status in actions.statuses} == {
        "syncer/gpus/gfx942",
        "syncer/gpus/gfx950",
    }


@pytest.mark.exhaustive
def test_two_machines_at_once_start_one_run(world, actions):
    both = threading.Barrier(2, timeout=60)
    actions.on_claim = lambda body: body["description"].startswith("Starting") and both.wait()
    with ThreadPoolExecutor() as pool:
        calls = [world.start("validate", "--no-wait") for _ in range(2)]
        list(pool.map(subprocess.Popen.communicate, calls))

    assert len(actions.runs) == 1
    assert only(trigger(world))["url"] == actions.runs[0].url


def test_a_502_after_the_dispatch_starts_no_second_run(world, actions, github):
    github.fail(DISPATCH, after=True)

    assert only(trigger(world))["url"] == actions.runs[0].url
    assert len(actions.runs) == 1


def test_a_dispatch_that_never_arrived_is_made_again_later(world, actions, github):
    github.fail(DISPATCH)

    assert "No run has appeared" in trigger(world, status=5).message
    assert trigger(world, status=1).json["verdict"] == "pending"
    actions.let_time_pass(minutes=6)
    trigger(world)
    assert len(actions.runs) == 1


@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize("skip", [0, 1])
def test_a_status_that_fails_loses_no_run(world, actions, github, skip, after):
    github.fail("POST .*/statuses", after=after, skip=skip)

    trigger(world)

    [run] = actions.runs
    assert actions.latest("syncer/gpus").url == run.url


def test_a_run_that_cannot_be_found_is_not_started_again(world, actions):
    actions.server.is_old, actions.has_run_names = True, False
    trigger(world)
    actions.let_time_pass(minutes=6)

    for _ in range(2):
        assert "cannot be found" in trigger(world, status=1).message
    assert len(actions.runs) == 1


def test_a_rate_limit_is_waited_out(world, actions, github):
    github.fail(DISPATCH, 403, headers={"Retry-After": "0"})

    assert "waiting 0 s" in trigger(world).err
    assert len(actions.runs) == 1


def test_a_refusal_gives_the_reason_and_can_be_mended(world, actions):
    inputs = actions.workflows.pop("syncer-validate.yml")
    assert "init --workflow validate" in trigger(world, status=5).message
    actions.workflows["syncer-validate.yml"] = {"commit"}
    assert "Unexpected inputs" in trigger(world, status=5).message
    assert actions.latest("syncer/gpus").state == "error"

    actions.workflows["syncer-validate.yml"] = inputs
    assert trigger(world).json["verdict"] == "pending"


@pytest.mark.exhaustive
def test_what_must_come_first(world, actions, monkeypatch):
    world.fork.commit("Not pushed", {"faults": fault("driver", "exit 1")})
    waiting = trigger(world, status=1)
    assert (waiting.json["verdict"], "to be pushed" in waiting.message) == ("pending", True)

    actions.push("develop")
    failed = trigger(world, "--validator", "rocmlir,gpus", "--arch", "gfx950", status=1)
    assert "a local check failed" in only(failed, "not-run")["detail"]

    assert "runs elsewhere" in trigger(world, "--offline", "--validator", "gpus", status=2).message
    monkeypatch.delenv("GITHUB_TOKEN")
    assert "Set GITHUB_TOKEN" in trigger(world, status=1).message
    assert not actions.statuses


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize(
    ("ending", "words"),
    [
        ({"gpus": ["gfx942"]}, "on gfx950: there is no report"),
        ({"tree": "0" * 40}, "about another tree"),
        ({"toolchain": {"built_from": None}}, "not built from the commit"),
        ({"shard": {"index": 1, "count": 2}}, "no report of shard 2/2"),
        ({"results": 7}, "not a report"),
        ({"results": []}, "left no report"),
        ({"conclusion": "cancelled"}, "ended as cancelled"),
    ],
)
def test_a_run_is_credited_only_with_what_it_reports(world, actions, ending, words):
    trigger(world)
    finish(actions, actions.runs[0], **ending)

    ran = validate(world, status=1)

    assert (ran.json["verdict"], actions.latest("syncer/gpus").state) == ("incomplete", "error")
    assert words in ran.message


@pytest.mark.exhaustive
def test_a_job_that_is_run_again_counts_and_fresh_starts_anew(world, actions):
    trigger(world)
    finish(actions, run := actions.runs[0], "failure", tree="0" * 40)
    validate(world, status=1)
    run.attempt = 2
    finish(actions, run)
    assert validate(world).json["verdict"] == "passed"

    for _ in range(2):
        trigger(world, "--fresh")
    assert len(actions.runs) == 2


def test_the_shipped_workflow_builds_and_reports_each_shard(world, actions, tmp_path):
    """Its scripts run as a runner runs them. Its `uses` steps and the install are done here."""
    cases = '[validator.rocmlir]\ncases = ["cases"]\n'
    world.configure(CONFIG.replace('"gfx942", ', "") + f"shards = 2\n{cases}")
    world.syncer("init", "--workflow", "validate")
    world.fork.git("add", "syncer.toml")
    broken = fault("driver", "exit 1", "*bwd_data*")
    world.fork.commit("Set up", {"cases": CASE.replace("-F 1", "-F 0"), "faults": broken})
    actions.push("develop")
    workflow = yaml.safe_load(world.fork.read("HEAD", ".github/workflows/syncer-validate.yml"))
    actions.workflows["syncer-validate.yml"] = set(workflow[True]["workflow_dispatch"]["inputs"])
    trigger(world, "--validator", "gpus")
    [run] = actions.runs
    runner = actions.repo.clone(tmp_path / "runner", "--depth=1")
    (tmp_path / "syncer").symlink_to(Path(sys.executable).parent.parent)

    def execute(job, values):
        step = [step for step in workflow["jobs"][job]["steps"] if "run" in step][-1]
        env = {k: values[re.fullmatch(r"\$\{\{ (.*) }}", v)[1]] for k, v in step["env"].items()}
        env |= {"RUNNER_TEMP": str(tmp_path), "GITHUB_RUN_ATTEMPT": "1"}
        env["GITHUB_STEP_SUMMARY"] = str(tmp_path / "summary.md")
        folder = runner.path if job == "validate" else tmp_path
        return subprocess.run(["bash", "-ec", step["run"]], cwd=folder, env=os.environ | env)

    for index, part in enumerate(json.loads(run.inputs["shards"])):
        values = {"matrix.gpu": "gfx950", "matrix.shard": part, "strategy.job-index": str(index)}
        execute("validate", values)
        report = (tmp_path / f"reports/{index}.json").read_text()
        actions.upload(run, f"syncer-report-{index}", {f"{index}.json": report})
    execute("summary", {"join(fromJSON(inputs.gpus), ',')": "gfx950"})
    run.conclusion = "failure"

    ran = validate(world, "--validator", "gpus", status=1)

    failure = only(ran, "failed")
    assert (failure["validator"], len(ran.json["results"])) == ("gpus/rocmlir", 3)
    assert "--validator rocmlir --case 'convfp16 -F 2" in failure["reproduce"]
    assert actions.latest("syncer/gpus").description.startswith("1 failed, 2 passed")
    assert "| gfx950 | 1 passed | 1 failed | 1 passed |" in (tmp_path / "summary.md").read_text()
    assert "ticket" in workflow["run-name"]
    assert syncer("init", "--workflow", "x", "-C", world.fork.path, status=2).err


def test_the_status_holds_to_the_required_level(world, actions):
    world.configure(CONFIG.replace("[build]", 'require = "gpu"\n[build]'))
    trigger(world)
    finish(actions, actions.runs[0], required="compiled")

    validate(world, status=1)

    assert actions.latest("syncer/gpus").state == "error"


def test_an_empty_shard_leaves_the_verdict_to_the_merge(world, actions):
    trigger(world, "--arch", "gfx950")
    [run] = actions.runs
    for part in ("1/2", "2/2"):
        options = ("--validator", "rocmlir", "--case", CASE, "--arch", "gfx950", "--shard", part)
        report = validate(world, *options, status=None)
        actions.upload(run, f"syncer-report-{part[0]}", {"r.json": report.out})
    run.conclusion = "failure"

    assert validate(world, "--arch", "gfx950").json["verdict"] == "passed"
