import shutil
import sys

import pytest

from syncer.validate import executor
from tests.support.validation import ONE_KERNEL, by_gpu, only, plug_in, toml

GPUS = '[validate]\ngpus = ["gfx942", "gfx950"]\n'


def check(world, run, extra="", status=0):
    argv = ["sh", "-c", run] if isinstance(run, str) else run
    world.configure(f'{GPUS}[validator.check]\nkind = "command"\nrun = {toml(argv)}\n{extra}')
    return world.json("validate", "develop", status=status)


def test_it_runs_for_each_gpu_in_a_checkout_of_the_commit(world):
    world.fork.write({"mlir/x": "an edit\n"})

    ran = check(world, ["grep", "-e", "line 1$", "-e", "{arch}", "mlir/x"], "pattern = '^x line'")

    assert by_gpu(ran) == dict.fromkeys(["gfx942", "gfx950"], ("passed", "compiled"))
    assert ran.json["toolchain"]["built_from"] == world.fork.sha("develop")


@pytest.mark.parametrize(
    ("script", "status", "detail"),
    [
        ("echo Passed: 3; exit 1", "failed", "exited with status 1"),
        ("echo Passed: 0", "failed", "does not match"),
        ("true", "failed", "does not match"),
        ("echo hipErrorNoDevice; exit 1", "error", "machine is broken"),
        ("no-such-program", "error", "cannot be started"),
    ],
)
def test_both_the_status_and_the_pattern_count(world, script, status, detail):
    ran = check(world, script, "pattern = 'Passed: [1-9]'\ngpus = ['gfx950']", status=1)

    assert detail in only(ran, status)["detail"]


def test_a_command_is_credited_only_with_its_own_gpus(world):
    nameless = check(world, "echo ok", "pattern = 'ok'", status=1)
    plug_in(90500)
    on_the_gpu = check(world, "echo ok", "pattern = 'ok'\nlevel = 'gpu'", status=1)

    assert by_gpu(nameless) == {None: ("passed", "compiled")}
    assert nameless.json["gaps"] == ["gfx942, gfx950 did not reach level compiled"]
    assert by_gpu(on_the_gpu) == {"gfx950": ("passed", "gpu")}


def test_real_pytest_is_read_test_by_test(world):
    tests = "import pytest\ndef test_a(): pass\ndef test_b(): assert 1 == 2\n"
    world.fork.commit("Add tests", {"test_it.py": f"{tests}def test_c(): pytest.skip()\n"})
    argv = ["env", "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1", sys.executable, "-m", "pytest"]
    known = '[[known_failure]]\ncase = "*::test_b"\nreason = "arithmetic"\n'

    ran = check(world, [*argv, "--junitxml={junit}"], f"gpus = ['gfx950']\n{known}", status=1)

    assert {result["case"]: result["status"] for result in ran.json["results"]} == {
        "test_it::test_a": "passed",
        "test_it::test_b": "failed",
        "test_it::test_c": "not-applicable",
    }
    assert "assert 1 == 2" in only(ran, "failed")["log"]
    assert ran.json["gaps"] == ["gfx942 did not reach level compiled"]


PASS = "<testsuite><testcase name='a'/></testsuite>"


@pytest.mark.parametrize(
    ("xml", "then", "words"),
    [
        (PASS, "exit 1", "exited with status 1"),
        (PASS, "rm out.xml", "wrote no JUnit file"),
        ("<testsuites/>", "", "holds no test"),
        (PASS[:20], "", "not XML"),
        (PASS.replace("<testsuite", "<testsuite errors='1'"), "", "outside any test"),
        (PASS.replace("/>", "><skipped/></testcase>"), "", "No case of check passed"),
    ],
)
def test_a_junit_file_that_checked_nothing(world, xml, then, words):
    ran = check(world, f'echo "{xml}" > out.xml; {then}', "junit = 'out.xml'", status=1)

    assert words in ran.out


def test_an_old_junit_file_is_not_read(world):
    check(world, f'echo "{PASS}" > out.xml # {{arch}}', "junit = 'out.xml'")

    assert "wrote no JUnit" in check(world, "true {arch}", "junit = 'out.xml'", status=1).out


def test_a_changed_script_outside_the_tree_runs_again(world):
    script = world.root / "check.sh"
    script.write_text("echo ok")
    check(world, ["sh", script, "{arch}"], "pattern = 'ok'")
    script.write_text("echo no")

    assert world.json("validate", status=1).json["verdict"] == "failed"


def test_a_changed_folder_outside_the_tree_runs_again(world):
    (world.root / "inputs").mkdir()
    (world.root / "inputs/a").write_text("ok")
    check(
        world, ["grep", "-r", "-e", "ok", "-e", "{arch}", world.root / "inputs"], "pattern = 'ok'"
    )
    (world.root / "inputs/a").write_text("no")

    assert world.json("validate", status=1).json["verdict"] == "failed"


@pytest.mark.exhaustive
def test_the_gpus_that_a_validator_names(world):
    plug_in(90500)
    both = check(world, "echo ok", "pattern = 'ok'\nlevel = 'gpu'\ngpus = ['gfx942', 'gfx950']", 1)
    assert by_gpu(both) == {"gfx942": ("not-run", None), "gfx950": ("passed", "gpu")}

    shutil.rmtree(executor.TOPOLOGY)
    check(world, "echo ok", f"pattern = 'ok'\ngpus = ['gfx942']\n{ONE_KERNEL}")
    assert only(world.json("validate", "--arch", "gfx950"))["validator"] == "conv"


def test_a_test_that_a_commit_adds_is_not_fixed_by_it(world):
    world.fork.commit("Add a test", {"new.txt": "ok"})
    check(world, ["cat", "new.txt"], "pattern = 'ok'\ngpus = ['gfx942', 'gfx950']")

    changes = world.json("validate", "--against", "HEAD^").json["against"]["changes"]

    assert {change["change"] for change in changes} == {"unknown"}


def test_a_suite_that_stops_early_clears_no_later_test(world):
    def suite(*tests):
        return {"out": f"<testsuite>{''.join(tests)}</testsuite>"}

    a, b = (f"<testcase name='{name}'><failure/></testcase>" for name in "ab")
    good = world.fork.commit("Pass", suite("<testcase name='a'/><testcase name='b'/>"))
    world.fork.commit("Break both", suite(a))
    world.fork.commit("Mend one", suite("<testcase name='a'/>", b))
    check(world, ["cp", "out", "{junit}"], status=1)

    [finding] = world.json("bisect", "--good", good, status=1).json["findings"]
    changes = world.json("validate", "--against", "HEAD^", status=1).json["against"]["changes"]

    assert len(finding["suspects"]) == 2
    assert [change["change"] for change in changes] == ["fixed", "unknown"]
    assert "`junit` cannot be" in check(world, "true", "junit = 'mlir'", status=1).message


def test_a_tests_message_is_no_workflow_command(world):
    xml = "<testsuite><testcase name='a'><failure message='::error::x'/></testcase></testsuite>"
    check(world, f'echo "{xml}" > {{junit}}', status=1)

    rows = world.syncer("validate", status=1).out.splitlines()

    assert [row[:2] for row in rows if row.endswith("::error::x")] == ["Fa", "| ", "  "]
    assert not any(row.lstrip().startswith("::") for row in rows)
