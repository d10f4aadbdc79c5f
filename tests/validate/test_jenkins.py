import pytest

from tests.support.review import tracking
from tests.support.sweeps import DECLARED, SWEEP_LINE, sweep_log
from tests.support.validation import by_gpu, only
from tests.support.world import A

PLAIN = """[validate]
gpus = ["gfx950"]
[validator.jenkins]
job = "job/gpu/job/check/"
gpus = ["gfx950"]
poll = 0.01
"""
TOLD = PLAIN + 'parameters = { SHA = "{commit}" }'


@pytest.fixture
def sweeps(world, hub, jenkins):
    """The rocMLIR preset, on a pushed branch."""
    world.syncer("init", "--preset", "rocmlir", "--force", "--offline")
    config = world.fork.path / "syncer.toml"
    config.write_text(config.read_text().replace("multibranch", "poll = 0.01\nmultibranch"))
    jenkins.add_job("MLIR", "mlir", "develop")
    world.fork.git("switch", "-qc", "fix")
    world.fork.commit("Fix", {"fix": "x"})
    hub.push("fix")
    return lambda *args, status=0: world.json(
        "validate", "--validator", "sweeps", *args, status=status
    )


@pytest.fixture
def job(hub, jenkins, sweeps):
    hub.tracker.open("fix", number=2082)
    return jenkins.add_job("MLIR", "mlir", "PR-2082", **DECLARED)


def test_the_preset_waits_for_a_pr_and_then_starts_the_weekly_sweeps(world, hub, jenkins, sweeps):
    waiting = sweeps("--no-wait", status=1)
    assert (waiting.json["verdict"], only(waiting)["pending"]) == ("pending", "waiting")
    assert "waiting for a PR" in waiting.message
    hub.tracker.open("fix", number=2082)
    assert "to index PR-2082" in sweeps(status=1).message
    job = jenkins.add_job("MLIR", "mlir", "PR-2082", **DECLARED)

    sweeps("--no-wait")

    [item] = jenkins.waiting
    assert item.values == {**DECLARED, "weekly": True, "weeklyTasks": "parameterSweeps"}
    assert hub.latest("syncer/sweeps").url == f"{jenkins.root}/queue/item/{item.id}/#PR-2082"

    jenkins.finish("SUCCESS", sweep_log("gfx942", "gfx950"), head=world.fork.sha())
    ran = sweeps(status=1)

    assert by_gpu(ran) == dict.fromkeys(["gfx942", "gfx950"], ("passed", "gpu"))
    assert "gfx908, gfx90a, gfx1030, gfx1100, gfx1201 did not reach" in ran.message
    status = hub.latest("syncer/sweeps")
    assert (status.state, status.url) == ("success", f"{jenkins.root}{job.path}/1/")
    assert status.description.startswith("Passed at level gpu on gfx942, gfx950 ")
    assert len(job.builds) == 1


def test_it_follows_a_build_from_the_queue_to_its_last_result(world, jenkins, sweeps, job):
    def script():
        while not jenkins.waiting:
            yield
        yield
        build = jenkins.begin(head=world.fork.sha())
        build.result, build.log = "SUCCESS", sweep_log("gfx1030")
        yield from range(4)
        build.result, build.building = "UNSTABLE", False

    steps = script()
    jenkins.on_poll = lambda: next(steps, None)

    assert "ended as UNSTABLE" in only(sweeps("--arch", "gfx1030", status=1), "failed")["detail"]
    switched_off = {name for name, value in job.builds[0].item.values.items() if value is True}
    assert switched_off == DECLARED.keys() - {"disableGfx103x", "weeklyTasks"}


def test_a_failing_sweep_line_becomes_a_case_to_reproduce(world, hub, jenkins, sweeps, job):
    sweeps("--no-wait")
    log = f"*** Summary of failures ***\n{SWEEP_LINE}\nPassed: 9, Invalid: 0, Failed: 1\n"
    jenkins.finish("FAILURE", log, head=world.fork.sha())

    whole, case = sweeps(status=1).json["results"]

    assert whole["log"] == log.strip()
    assert (case["arch"], case["operation"]) == ("gfx950", "backward-data")
    assert f"--case '{SWEEP_LINE}" in case["reproduce"]
    assert hub.latest("syncer/sweeps").state == "failure"


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize(
    ("result", "before", "status"),
    [
        ("FAILURE", "No space left on device\nTrying another node\nPASS: a case", "failed"),
        ("FAILURE", "PASS: a case\nNo space left on device", "error"),
        ("ABORTED", "Another stage timed out", "failed"),
    ],
)
def test_failing_cases_outlive_other_trouble(world, jenkins, sweeps, job, result, before, status):
    sweeps("--no-wait")
    log = f"{before}\n*** Summary of failures ***\n{SWEEP_LINE}\n"
    jenkins.finish(result, log, head=world.fork.sha())

    whole, case = sweeps(status=1).json["results"]

    assert (whole["status"], case["status"], case["operation"]) == (status, status, "backward-data")


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize(
    ("result", "log", "head", "words"),
    [
        ("FAILURE", "RuntimeError: hipError_t.hipErrorNoDevice", "HEAD", "a machine is broken"),
        ("ABORTED", "", "HEAD", "ended as ABORTED"),
        ("SUCCESS", "Stage skipped", "HEAD", "shows none of these GPUs"),
        ("SUCCESS", sweep_log("gfx942"), "HEAD", "passed on gfx942, and not on gfx950"),
        ("SUCCESS", None, "HEAD^", "and not of"),
        ("FAILURE", "", "HEAD^", "and not of"),
        ("SUCCESS", None, None, "does not say which commit"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_build_that_proves_nothing(world, hub, jenkins, sweeps, job, result, log, head, words):
    sweeps("--no-wait", "--arch", "gfx950")
    jenkins.finish(result, log or sweep_log("gfx950"), head=head and world.fork.sha(head))

    ran = sweeps("--arch", "gfx950", status=1)

    assert (ran.json["verdict"], hub.statuses[-1].state) == ("incomplete", "error")
    assert words in ran.message
    assert not jenkins.waiting


def test_a_parameter_that_would_be_ignored_starts_nothing(hub, jenkins, sweeps, job):
    del job.defaults["weeklyTasks"]

    assert "would ignore weeklyTasks" in sweeps(status=5).message
    assert not jenkins.waiting and not hub.statuses


def test_a_switch_that_the_job_lacks_is_a_warning_unless_it_must_be_set(jenkins, sweeps, job):
    del job.defaults["disableGfx103x"]

    assert "would ignore disableGfx103x" in sweeps("--arch", "gfx950", status=5).message
    assert "The job has no disableGfx103x" in sweeps("--no-wait", "--arch", "gfx1030").err
    assert len(jenkins.waiting) == 1


def test_a_gpu_that_was_switched_off_is_not_credited(world, hub, jenkins):
    world.configure(f'{TOLD}\ndisable = {{ gfx950 = "off" }}')
    jenkins.add_job("gpu", "check", SHA="", off=True)
    world.json("validate", "--no-wait")
    jenkins.finish("SUCCESS").item.values["off"] = True

    assert world.json("validate", status=1).json["verdict"] == "incomplete"


@pytest.fixture
def swept(world, jenkins, sweeps, job):
    """A sweep that has ended, after an ordinary build, in a job that keeps `weekly`."""
    job.sticky = {"weekly"}
    jenkins.trigger(job.path, "buildWithParameters", {})
    jenkins.finish("SUCCESS")
    assert "replaces the ordinary build's status" in sweeps("--no-wait", "--arch", "gfx950").err
    jenkins.finish("SUCCESS", sweep_log("gfx950"), head=world.fork.sha())
    assert job.defaults["weekly"]
    return lambda: sweeps("--arch", "gfx950")


def test_one_ordinary_build_puts_the_jobs_defaults_back(jenkins, job, swept):
    jenkins.fail("POST", 403)
    assert "Start a build there with weekly=false" in swept().err

    swept()
    swept()
    assert jenkins.begin().item.values == job.defaults == DECLARED
    assert "warning" not in swept().err
    assert sum(request.startswith("POST") for request in jenkins.requests) == 2


@pytest.mark.exhaustive
def test_a_default_that_stays_changed_is_a_warning(world, jenkins, job, swept):
    swept()
    job.sticky = set()
    jenkins.finish("SUCCESS")
    assert "does not default to weekly=false" in swept().err

    config = world.fork.path / "syncer.toml"
    config.write_text(config.read_text().replace("restore =", "# restore ="))
    assert "now defaults to weekly=true" in swept().err
    assert not jenkins.waiting


@pytest.mark.exhaustive
def test_run_starts_a_sweep_only_if_the_config_lets_it(world, hub, jenkins):
    world.land(1, {A: "new\n"})
    table = f'{PLAIN}multibranch = "pr"\nparameters = {{ weekly = true }}\n'
    jenkins.add_job("gpu", "check", "PR-1", weekly=False)
    world.configure(f"{table}unattended = false\n{tracking(1)}")

    assert "`syncer validate syncer/auto/pr-1` starts jenkins" in world.syncer("run").out
    assert "may keep those values for later pushes" in hub.tracker.pulls[0].body
    assert not jenkins.waiting

    world.configure(table + tracking(1))
    world.json("run")
    assert len(jenkins.waiting) == 1


def test_a_branch_with_a_slash(world, hub, jenkins):
    world.configure(PLAIN + 'multibranch = "branch"')
    world.fork.git("switch", "-qc", "syncer/fix")
    world.fork.commit("Fix")
    hub.push("syncer/fix")
    jenkins.add_job("gpu", "check", "syncer%2Ffix")

    world.json("validate", "--no-wait")
    jenkins.finish("SUCCESS", head=world.fork.sha())

    assert "/job/syncer%252Ffix/1/" in only(world.json("validate"))["url"]


@pytest.fixture
def plain(world, hub, jenkins):
    world.configure(TOLD)
    return jenkins.add_job("gpu", "check", SHA="")


def test_an_item_that_is_already_queued_is_followed(world, hub, jenkins, plain):
    first = only(world.json("validate", "--no-wait"))["url"]
    hub.statuses.clear()

    assert only(world.json("validate", "--no-wait"))["url"] == first


@pytest.mark.parametrize("has_begun", [False, True])
def test_a_502_after_the_trigger_starts_no_second_build(world, hub, jenkins, plain, has_begun):
    world.json("validate", "--no-wait")
    jenkins.finish("FAILURE", checkout=world.fork.sha())
    jenkins.fail("POST", after=True)
    jenkins.on_poll = lambda: has_begun and jenkins.waiting and jenkins.begin()

    url = only(world.json("validate", "--no-wait", "--fresh"))["url"]

    assert url.endswith("/check/2/" if has_begun else "/queue/item/51/")
    assert sum(request.startswith("POST") for request in jenkins.requests) == 2


def test_a_cancelled_item_is_an_error_until_fresh(world, hub, jenkins, plain):
    world.json("validate", "--no-wait")
    jenkins.waiting[0].cancelled = True

    assert "cancelled in the queue" in world.json("validate", status=1).message
    world.json("validate", "--no-wait", "--fresh")
    jenkins.finish("SUCCESS")
    assert by_gpu(world.json("validate")) == {"gfx950": ("passed", "gpu")}


def test_refusals_say_what_to_do_and_show_no_token(world, hub, jenkins, plain, monkeypatch):
    plain.enabled = False
    assert "may be disabled" in world.json("validate", status=5).message

    monkeypatch.setenv("JENKINS_TOKEN", "hunter2")
    ran = world.json("validate", "-v", status=5)
    assert "must be an API token" in ran.message
    assert "hunter2" not in ran.out + ran.err

    monkeypatch.delenv("JENKINS_URL")
    assert "set JENKINS_URL" in world.json("validate", status=1).message


def test_a_recorded_url_does_not_choose_the_host(world, hub, jenkins, plain, github):
    world.json("validate", "--no-wait")
    hub.statuses[-1].url = hub.statuses[-1].url.replace(jenkins.root, github.url)
    jenkins.finish("SUCCESS")

    assert only(world.json("validate"))["url"].startswith(jenkins.root)


def test_a_verdict_outlives_its_pr_and_its_build(world, hub, jenkins, sweeps, job):
    commit = world.fork.sha()
    sweeps("--no-wait", "--arch", "gfx950")
    jenkins.finish("SUCCESS", sweep_log("gfx950"), head=commit)
    world.fork.commit("Move on")
    hub.push("fix")

    sweeps(commit, "--arch", "gfx950")
    job.builds.clear()
    sweeps(commit, "--arch", "gfx950")

    assert hub.statuses[-1].state == "success"


def test_a_green_build_that_lists_failures_has_failed(world, hub, jenkins, plain):
    world.json("validate", "--no-wait")
    jenkins.finish("SUCCESS", f"*** Summary of failures ***\n{SWEEP_LINE}")

    assert world.json("validate", status=1).json["verdict"] == "failed"
