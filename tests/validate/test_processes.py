"""Time limits, Ctrl-C, tokens and launchers."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from syncer.process import Exit, Processes
from syncer.validate.executor import headline
from tests.support.repos import Repo, Script
from tests.support.validation import CASE, fault, only, outcomes, plug_in, toml

# Like sshd, it hands one string to a shell in a session of its own, and only relays the streams.
SSH = """#!/bin/sh
shift
setsid -w sh -c "$*" 2>&1 >&3 | cat >&2
"""


def launch(rocmlir, script, name="launch", settings=""):
    Repo(rocmlir.world.root).write({name: Script(script)})
    launcher = toml([rocmlir.world.root / name, "node"])
    rocmlir.world.configure(f"[validate]\n{settings}\n[launcher]\nGFX950 = {launcher}\n")


def ssh(rocmlir, settings=""):
    launch(rocmlir, SSH.replace("shift", "shift; exec 3>&1"), "ssh", settings)


@pytest.fixture
def pipe(tmp_path):
    """Its reader sees the end only when every process that holds it has gone."""
    os.mkfifo(tmp_path / "pipe")
    return tmp_path / "pipe"


def test_the_time_limit_ends_the_whole_group(pipe):
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    with Processes() as processes:
        script = (
            f"exec > {pipe}; timeout 600 sleep 600 & (trap '' TERM; exec sleep 600 2>&-) & wait"
        )
        ended = processes.run(["sh", "-c", script], limit=0.3)

    os.set_blocking(reader, True)
    assert (ended.status, os.read(reader, 1)) == (None, b"")


def test_a_daemon_does_not_hold_up_the_result():
    with Processes() as processes:
        ended = processes.run(["sh", "-c", "sleep 600 & echo started"])

    assert (ended.status, ended.log) == (0, "started")


def test_a_log_keeps_its_start_and_its_end():
    with Processes() as processes:
        log = processes.run(["sh", "-c", "echo first; yes | head -c 9000000; echo last"]).log

    assert (log[:5], log[-4:]) == ("first", "last")
    assert len(log) < 5000


def test_no_copy_of_a_token_is_passed_on(monkeypatch):
    for name in ("GITHUB_TOKEN", "JENKINS_TOKEN", "ACTIONS_RUNTIME_TOKEN"):
        monkeypatch.setenv(name, f"hunter2-{name}")
    monkeypatch.setenv("INPUT_URL", "https://x:hunter2-GITHUB_TOKEN@host")
    seen = bytearray()

    with Processes() as processes:
        processes.run(["env"], stdout=seen.extend)

    assert b"PATH=" in seen
    assert b"hunter2" not in seen


@pytest.mark.parametrize("through_ssh", [False, True])
def test_a_launcher_runs_the_case_with_its_paths_intact(rocmlir, through_ssh):
    ssh(rocmlir) if through_ssh else launch(rocmlir, '#!/bin/sh\nshift; exec "$@"\n')
    rocmlir.break_with(fault("runner", "kill -SEGV $$", "*batchsize\\ 2*"))

    ran = rocmlir.validate("--case", CASE.replace("-n 1", "-n 2"), arch="gfx950,gfx942", status=1)

    assert outcomes(ran) == [
        ("passed", "gpu"),
        ("passed", "compiled"),
        ("failed", None),
        ("passed", "compiled"),
    ]
    assert "mlir-runner crashed" in only(ran, "failed")["detail"]


@pytest.mark.parametrize(
    ("script", "detail"),
    [
        ("echo 'srun: error: Unable to allocate resources' >&2; exit 1", "exited with status 1"),
        ('shift; exec "$@" < /dev/null', "docker needs -i"),
        ('shift; case $* in *mlir-runner*) echo "[1 1 1]"; exit;; esac; exec "$@"', "before the"),
        ("exec sleep 600", "time limit"),
    ],
)
def test_a_launcher_that_fails_is_a_broken_machine(rocmlir, script, detail):
    launch(rocmlir, f"#!/bin/sh\n{script}\n", settings="launch_timeout = 0.2" * ("sleep" in script))

    assert detail in only(rocmlir.validate(status=1), "error")["detail"]


def test_the_connection_closes_when_the_case_ends_even_if_a_signal_is_lost(rocmlir):
    deaf = SSH.replace("shift", "shift; exec 3>&1; trap '' TERM")
    launch(rocmlir, deaf, "ssh", "timeout = 20\nlaunch_timeout = 20")

    assert outcomes(rocmlir.validate()) == [("passed", "gpu")]


def test_a_launcher_to_another_gpu_is_not_credited(rocmlir):
    ssh(rocmlir)
    plug_in(90402)

    assert "leads to gfx942" in only(rocmlir.validate(status=1), "error")["detail"]


def test_the_time_limit_holds_on_the_far_machine(rocmlir):
    ssh(rocmlir, "timeout = 1")
    rocmlir.break_with(fault("runner", "sleep 600"))

    assert "time limit" in only(rocmlir.validate(status=1), "failed")["detail"]


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGHUP])
def test_an_interrupted_run_leaves_nothing_behind_and_resumes(rocmlir, pipe, ending):
    ssh(rocmlir, "jobs = 1")
    rocmlir.break_with(fault("runner", f"sleep 600 > {pipe}", "*batchsize\\ 2*"))
    cases = "\n".join(CASE.replace("-n 1", f"-n {n}") for n in (1, 2, 3))
    options = ("--toolchain", rocmlir.path, "--case", cases, "--arch", "gfx950")
    # Under nohup, syncer would inherit an ignored SIGHUP and rightly go on.
    process = rocmlir.world.start(
        "validate", *options, preexec_fn=lambda: signal.signal(ending, signal.SIG_DFL)
    )

    with ThreadPoolExecutor(1) as aside:
        # If syncer ends before it gets that far, this lets the test fail instead of waiting.
        aside.submit(lambda: (process.wait(), os.close(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK))))
        with pipe.open() as held_on_the_far_machine:
            process.send_signal(ending)
            assert held_on_the_far_machine.read() == ""

    assert (process.communicate(), process.returncode)[1] == 130
    rocmlir.break_with()
    resumed = rocmlir.validate(case=cases)
    assert [result["reused"] for result in resumed.json["results"]] == [True, False, False]


def test_a_python_scripts_failure_is_told_by_its_exception():
    log = 'Traceback (most recent call last):\n  File "a.py", line 1\nKeyError: 3\n'

    assert headline("a.py", Exit(1, log)) == "a.py exited with status 1: KeyError: 3"
