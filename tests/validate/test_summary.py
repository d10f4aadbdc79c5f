import pytest

from syncer.config.values import SUPPORTED_GPUS
from tests.support.review import BUILD, checking, configure


@pytest.fixture
def summary(world):
    """The lines that open a report on all seven GPUs, for a check that is a line of shell."""
    world.fork.git("branch", "fix")

    def validate(script, *arguments, status=0):
        configure(world, gpus=SUPPORTED_GPUS, validating=BUILD + checking(script))
        opening = world.syncer("validate", "fix", *arguments, status=status).out.split("\n\n")[0]
        return [" ".join(row.split()) for row in opening.splitlines() if "Commit" not in row]

    return validate


def test_a_pass_leads_to_a_pr_only_if_it_is_whole(summary):
    assert summary("echo fine") == [
        "Passed on 7 GPUs at level compiled: nothing was executed.",
        "Checked check: 7 cases on all 7 GPUs",
        "Next syncer propose fix",
    ]
    assert summary("echo fine", "--arch", "gfx950")[-1].startswith("Next syncer validate fix #")


def test_a_failure_gives_its_cause_and_two_commands(summary):
    verdict, _, failed, again, bisect = summary("test {arch} = gfx950 && echo fine", status=1)

    assert verdict == "Validation failed: 6 cases, on all GPUs but gfx950."
    assert failed.startswith("Failed check, 6 cases on all GPUs but gfx950: sh ")
    assert again.startswith("Next syncer validate ") and "--arch gfx908" in again
    assert bisect.startswith("syncer bisect fix #")
