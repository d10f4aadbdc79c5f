from pathlib import Path

import pytest
import yaml

from syncer.config.file import load_config
from tests.support.world import FILES, PREFIX, A


def init(world, *arguments, status=0):
    (world.fork.path / "syncer.toml").unlink(missing_ok=True)
    return world.json("init", *arguments, status=status)


def found(ran):
    return [ran.json[key] for key in ("layout", "prefix", "branch", "base")]


@pytest.mark.parametrize("preset", [(), ("--preset", "rocMLIR")])
def test_a_subtree_is_found(world, preset):
    ran = init(world, *preset)

    assert found(ran) == ["subtree", PREFIX, "develop", world.upstream.sha()]
    text = Path(ran.json["config"]).read_text()
    assert "# picks start from here" in text
    assert len(text.splitlines()) < 80


def test_the_rocmlir_preset(world):
    config = load_config(Path(init(world, "--preset", "rocmlir").json["config"]))

    assert (config.base.repo, config.base.branch) == ("ROCm/llvm-project", "amd-staging")
    assert config.fork.subject_prefix == "[EXTERNAL]"


def test_a_plain_fork_is_found_and_can_pick(bare_world):
    world = bare_world.clone()
    base = world.upstream.sha()
    world.land(1, {A: "new\n"})

    assert found(init(world, "--url", "../upstream")) == ["plain", None, "develop", base]
    assert world.pick(1).actions == ["pick"]


def test_a_remote_named_upstream_tells_the_repository_and_the_base(bare_world):
    world = bare_world.clone()
    world.fork.git("remote", "add", "upstream", "git@github.com:llvm/torch-mlir.git")
    world.fork.git("update-ref", "refs/remotes/upstream/main", "HEAD")

    ran = init(world, "--offline")

    assert ran.json["base"] == world.upstream.sha()
    assert load_config(Path(ran.json["config"])).upstream.repo == "llvm/torch-mlir"


def test_the_main_branch_is_found_from_a_topic_branch_of_a_shallow_clone(world):
    world.fork.commit("More", {"own": "x\n"})
    world.use_clone_of_fork("--depth=1")
    world.fork.git("switch", "-qc", "topic")

    assert found(init(world)) == ["subtree", PREFIX, "develop", world.upstream.sha()]


def test_a_subtree_that_is_not_llvm(bare_world):
    bare_world.upstream.commit("Not LLVM", {"llvm/CMakeLists.txt": None})

    assert init(bare_world.vendor(), "--upstream", "llvm/torch-mlir").json["prefix"] == PREFIX


def test_a_copy_without_trailers_says_how_to_give_the_base(world):
    world.fork.git("switch", "-q", "--orphan", "trunk")
    world.fork.commit("Copy LLVM in", {f"third_party/llvm/{p}": t for p, t in FILES.items()})
    (world.fork.path / "syncer.toml").unlink()

    ran = world.syncer("init", "--offline")

    assert "subtree at third_party/llvm" in ran.out
    assert "[base] with commit" in ran.out


def test_an_existing_file_is_kept(world):
    before = (world.fork.path / "syncer.toml").read_text()

    world.json("init", status=4)
    world.json("init", "--force", "--upstream", "not a repo", status=2)

    assert "llvm, rocmlir" in world.json("init", "--force", "--preset", "x", status=2).message
    assert (world.fork.path / "syncer.toml").read_text() == before


def test_workflows_check_out_and_pass_on_a_config_that_is_elsewhere(world):
    config = world.fork.path / "ci/our syncer.toml"
    config.parent.mkdir()
    (world.fork.path / "syncer.toml").rename(config)

    both = ("--workflow", "schedule", "--workflow", "validate")
    paths = world.json("init", *both, "--action", "./x", "--config", config).json["workflows"]

    schedule, validate = (Path(path).read_text() for path in paths)
    assert 'config: "ci/our syncer.toml"\n' in schedule and "sparse" not in schedule
    assert "options=('--config=ci/our syncer.toml' --local" in validate


def test_the_schedules_workflow_gets_only_what_its_validators_need(world):
    def granted(config):
        world.configure(config)
        world.json("init", "--workflow", "schedule", "--action", "./x")
        file = world.fork.path / ".github/workflows/syncer-schedule.yml"
        job = yaml.safe_load(file.read_text())["jobs"]["run"]
        file.unlink()
        always = {"contents", "statuses", "pull-requests"}
        return {*job["permissions"], *job["steps"][-1].get("env", ())} - always

    jenkins = 'url = "https://ci.invalid"\njob = "x"\nmultibranch = "pr"\ngpus = ["gfx950"]'
    assert granted('[schedule]\nmode = "branch"') == set()
    assert granted("[validator.actions]") == {"issues", "actions"}
    assert granted(f"[validator.jenkins]\n{jenkins}") == {"issues", "JENKINS_USER", "JENKINS_TOKEN"}
