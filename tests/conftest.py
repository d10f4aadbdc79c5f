import contextlib
import functools
import gc
import os
import signal
import socket
import tempfile

import pytest
from hypothesis import HealthCheck, settings

from syncer.validate import executor
from tests.support.world import World

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure():
    """Thousands of small repositories are a fifth quicker in memory, where there is room."""
    with contextlib.suppress(OSError, AttributeError):
        memory = os.statvfs("/dev/shm")
        if memory.f_bavail * memory.f_frsize > 2 << 30 and not memory.f_flag & os.ST_NOEXEC:
            os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", "/dev/shm")
    # Otherwise each syncer that a test starts would compile every module again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # As the command's `main` does, which most tests do not go through.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "true")
    gc.set_threshold(100_000)
    # A shell starts a background job with SIGINT ignored, and the tests of Ctrl-C would hang.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark all variants of a `rest_exhaustive` test but the first, before `-m` selects."""
    seen = set()
    for item in items:
        if item.get_closest_marker("rest_exhaustive") and not item.get_closest_marker("exhaustive"):
            if item.function in seen:
                item.add_marker("exhaustive")
            seen.add(item.function)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """A home of its own, no token, no GPU, and no way to another host."""
    for name in list(os.environ):
        if name.startswith(
            ("GIT", "GH_", "XDG_", "JENKINS_", "CCACHE_", "COLUMNS", "FORCE_COLOR", "NO_COLOR")
        ) or name.upper().endswith(("_PROXY", "_VISIBLE_DEVICES")):
            monkeypatch.delenv(name)
    monkeypatch.setattr(executor, "TOPOLOGY", tmp_path / "topology")
    home = tmp_path / "home"
    (home / "tmp").mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(home / "tmp"))
    (home / ".gitconfig").write_text(
        "[user]\nname = Tester\nemail = tester@example.invalid\n[maintenance]\nauto = false\n"
        "[core]\nfsync = none\n"
    )
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for name, value in {
            "HOME": home,
            "TMPDIR": home / "tmp",
            "XDG_CACHE_HOME": home / "cache",
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_ALLOW_PROTOCOL": "file:http",
            "GH_TOKEN": "",  # or `gh` would be asked for one
            "GIT_TERMINAL_PROMPT": "0",
            "GITHUB_API_URL": f"http://127.0.0.1:{deaf.getsockname()[1]}",
        }.items():
            monkeypatch.setenv(name, str(value))
        yield


@pytest.fixture(scope="session")
def first_world(tmp_path_factory):
    """Made when first called, which is inside a test's isolation."""
    return functools.cache(lambda: World(tmp_path_factory.mktemp("first")).vendor())


@pytest.fixture
def bare_world(tmp_path, first_world):
    """Upstream alone, for a test that shapes it before the fork is made."""
    return World(tmp_path, like=first_world())


@pytest.fixture
def world(bare_world):
    return bare_world.vendor()


@pytest.fixture(params=["subtree", "plain"])
def any_world(request, bare_world):
    return bare_world.vendor() if request.param == "subtree" else bare_world.clone()


@pytest.fixture
def github(bare_world, monkeypatch):
    from tests.support.servers import FakeGitHub

    server = FakeGitHub(bare_world.upstream)
    monkeypatch.setenv("GITHUB_API_URL", server.url)
    yield server
    server.close()


@pytest.fixture
def git_server(tmp_path):
    from tests.support.servers import GitServer

    server = GitServer(tmp_path)
    yield server
    server.close()


@pytest.fixture
def hub(world, github, monkeypatch):
    """The fork on the stand-in GitHub, as the remote `origin`, with a token that may write."""
    from tests.support.fork_hub import ForkHub

    monkeypatch.setenv("GITHUB_TOKEN", ForkHub.TOKEN)
    github.fork = ForkHub(github, world)
    return github.fork


@pytest.fixture
def jenkins(monkeypatch):
    from tests.support.jenkins import FakeJenkins

    server = FakeJenkins()
    for name, value in {"URL": server.root, "USER": server.USER, "TOKEN": server.TOKEN}.items():
        monkeypatch.setenv(f"JENKINS_{name}", value)
    yield server
    server.close()
