"""When a stored result still counts, and the commit statuses that carry results."""

import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from syncer.github.commits import DESCRIPTION_LENGTH, CommitStatus
from syncer.validate.results import Level, Result, Status
from syncer.validate.store import statuses
from syncer.validate.store.reuse import CacheEntry, Journal
from syncer.validate.store.statuses import GpuRecord, RunRecord
from tests.support.review import ACTIONS, BUILD, checking, configure, land_three
from tests.support.validation import toml

ELEVEN = [f"gfx{n}" for n in (908, "90a", 942, 950, 1030, 1100, 1101, 1150, 1151, 1200, 1201)]


def verdict(world):
    return world.json("propose", "fix").json["verdict"]


@pytest.fixture
def picked(world, hub):
    land_three(world)
    world.pick(1)
    return world


def running(*argv):
    return f'[validator.check]\nkind = "command"\nrun = {toml(argv)}\npattern = "fine"\n'


@pytest.mark.rest_exhaustive
@pytest.mark.parametrize(
    ("validating", "file"),
    [
        (BUILD + running("sh", "{fork}/my check", "{arch}"), "fork/my check"),
        (BUILD + checking("sh {fork}/check"), "fork/check"),
        (BUILD + checking("cd {fork}/ci && sh check"), "fork/ci/check"),
        (BUILD + checking("sh {fork}/../check"), "check"),
        ('[build]\ncommands = [["sh", "-c", "sh {fork}/b"]]\n' + checking("echo fine"), "fork/b"),
    ],
)
def test_a_pass_ends_for_every_command_with_a_file_that_the_config_names(picked, validating, file):
    script = picked.root / file
    script.parent.mkdir(exist_ok=True)
    script.write_text("echo fine")
    configure(picked, validating=validating)
    picked.json("validate", "fix")
    assert verdict(picked) == "passed"

    script.write_text("exit 1")

    assert verdict(picked) == "incomplete"
    picked.json("land", "1", status=1)
    picked.json("validate", "fix", status=1)


def test_a_posted_pass_ends_with_the_builds_commands(picked):
    configure(picked)
    picked.json("validate", "fix")
    assert verdict(picked) == "passed"
    shutil.rmtree(picked.fork.path / ".git/syncer/results")

    configure(picked, validating=BUILD.replace("echo", "date") + checking("echo fine"))
    assert verdict(picked) == "incomplete"
    configure(picked)
    assert verdict(picked) == "passed"


def test_a_command_that_changes_its_own_input_is_told_so(picked):
    configure(picked, validating=checking("echo fine | tee -a {fork}/log"))

    assert "will not be reused or proposed" in picked.json("validate", "fix").err


@pytest.mark.exhaustive
def test_a_pass_on_eleven_gpus_lands(picked, hub):
    configure(picked, ACTIONS, ELEVEN)
    hub.push("fix")
    picked.json("validate", "fix", "--no-wait")
    [remote] = hub.runs
    report = picked.json("validate", "fix", "--local").json
    report["results"] = [result | {"level": "emulated"} for result in report["results"]]
    hub.upload(remote, "syncer-report-0", {"0.json": json.dumps(report)})
    remote.conclusion = "success"
    configure(picked, ACTIONS, ELEVEN, f'require = "emulated"\n{BUILD}{checking("echo fine")}')
    picked.json("validate", "fix")
    assert verdict(picked) == "passed"

    assert picked.json("land", "1").json["method"] == "merge"


def test_a_build_that_the_first_release_blamed_on_a_branch_is_tried_again():
    record = statuses.read_gpu("Failed: build 0/1, forward 0/9 [1a2b3c4d.failed.none]")

    assert record.status is Status.ERROR


names = st.from_regex(r"[a-z0-9][a-z0-9_-]{0,39}", fullmatch=True) | st.just("backward-data")
numbers, levels = st.integers(1, 100_000), st.sampled_from(Level)


@pytest.mark.exhaustive
@settings(max_examples=60)
@given(
    st.text(),
    st.builds(
        GpuRecord,
        st.just("1a2b3c4d"),
        st.sampled_from([Status.PASSED, Status.FAILED, Status.ERROR]),
        st.none() | levels,
        st.dictionaries(names, numbers.map("{0}/{0}".format), max_size=6),
        st.dictionaries(levels, numbers),
        numbers,
        numbers,
        st.integers(0, 1 << 600),
        st.booleans(),
        st.integers(0, 255),
    ),
)
def test_a_gpus_status_always_fits_and_keeps_what_decides(words, record):
    description = statuses.write_gpu(words, record)

    read = statuses.read_gpu(description)
    assert len(description) <= DESCRIPTION_LENGTH
    assert read.tally.items() <= record.tally.items()
    assert read.unchecked_mask in (0, record.unchecked_mask)
    assert vars(read) == vars(record) | {"tally": read.tally, "unchecked_mask": read.unchecked_mask}


@pytest.mark.exhaustive
@settings(max_examples=30)
@given(st.text(), st.sets(st.integers(0, 99)))
def test_a_runs_passes_do_not_depend_on_its_words(words, places):
    gpus = [f"gfx{1000 + place}" for place in range(100)]
    passed = tuple(gpus[place] for place in sorted(places))
    record = RunRecord(999_999, "t" * 40, "passed", words * 50, None, 0, Level.GPU, passed)

    description = statuses.write_run(record, "1a2b3c4d", gpus)

    read = statuses.read_run(CommitStatus("", "success", description, None), "1a2b3c4d", gpus)
    assert (len(description) <= DESCRIPTION_LENGTH, read.passed_on) == (True, passed)


def test_a_path_that_is_not_utf_8_is_stored_and_read_back(tmp_path):
    result = Result("own", "gfx942", "case", Status.FAILED, command="caf\udce9/run")
    journal = Journal(tmp_path / "journal")

    journal.write("key", CacheEntry((result,)))

    assert journal.read()["key"].results[0].command == "caf\udce9/run"
