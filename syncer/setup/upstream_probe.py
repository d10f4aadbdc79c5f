"""What `init` can learn of an upstream: the name of its main branch, and the paths of its files."""

from dataclasses import dataclass

from syncer.fork.session import open_mirror
from syncer.git.mirror import FetchError
from syncer.git.repository import Repository
from syncer.upstream.history import History

_USUAL = ("main", "master")
_TRACKING = "refs/remotes/upstream/"


@dataclass(frozen=True)
class UpstreamProbe:
    """An upstream's main branch, and the files at its tip."""

    branch: str
    files: list[str]


def probe_tracking_branches(repo: Repository) -> UpstreamProbe | None:
    """Upstream as the fork's remote of that name was last fetched. None if it never was."""
    default = (repo.symbolic_ref(f"{_TRACKING}HEAD") or "").removeprefix(_TRACKING)
    for branch in _likeliest_first(default):
        if tip := repo.resolve(_TRACKING + branch):
            return UpstreamProbe(branch, repo.files(tip, ["."]))
    return None


def probe_url(repo: Repository, url: str) -> UpstreamProbe:
    """Upstream as it is now. Its recent history stays in the cache. Raises FetchError."""
    mirror = open_mirror(repo, url)
    default, branches = mirror.remote_branches(_USUAL)
    if not (branch := next((name for name in _likeliest_first(default) if name in branches), None)):
        raise FetchError(f"{mirror.name} has no main branch.")
    history = History(mirror, f"refs/heads/{branch}")
    history.update()
    return UpstreamProbe(branch, mirror.files(history.tip))


def _likeliest_first(default: str) -> list[str]:
    # The HEAD of a person's clone may be on any topic.
    names = [default, *_USUAL] if default in _USUAL else [*_USUAL, default]
    return list(filter(None, names))
