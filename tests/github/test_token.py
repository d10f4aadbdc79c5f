import os

import pytest

from syncer.github.connection import token
from tests.support.repos import Repo, Script


@pytest.fixture(autouse=True)
def gh(isolated, tmp_path, monkeypatch):
    """A `gh` that is logged in to github.com alone."""
    script = '#!/bin/sh\n[ "$*" = "auth token --hostname=github.com" ] && echo gho_login\n'
    Repo(tmp_path).write({"bin/gh": Script(script)})
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.delenv("GH_TOKEN")


def test_ghs_login_is_used_unless_a_variable_is_set(monkeypatch):
    monkeypatch.delenv("GITHUB_API_URL")
    assert token() == "gho_login"

    monkeypatch.setenv("GITHUB_TOKEN", "")
    assert token() is None
    monkeypatch.setenv("GH_TOKEN", "given")
    assert token() == "given"


def test_another_server_does_not_get_it():
    assert token() is None
