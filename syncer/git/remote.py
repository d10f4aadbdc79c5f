"""One of the fork's own remotes: reading its branches, and pushing without overwriting."""

from collections.abc import Collection

from syncer.errors import ExternalError, RefusedError, UsageError
from syncer.git.command import Git, GitError, without_credentials
from syncer.git.mirror import FetchError, is_local
from syncer.git.objects import ObjectId
from syncer.git.repository import Repository

# Enough for most branches. Whatever needs more deepens the clone.
_BRANCH_DEPTH = 20


class Remote:
    """One of the fork's git remotes."""

    def __init__(self, repo: Repository, name: str | None = None) -> None:
        name = name or repo.home_remote
        if name is None or name not in repo.remotes:
            raise UsageError(
                f"The fork has no remote {name or 'origin'}. Add one with `git remote add`."
            )
        self.name, self.url = name, repo.remotes[name]
        self._repo = repo

    @property
    def is_reachable(self) -> bool:
        return not self._repo.offline or is_local(self._repo.expand_url(self.name))

    def tips(self, *patterns: str) -> dict[str, ObjectId]:
        """The branches that match, as the remote has them now."""
        refs = (f"refs/heads/{pattern}" for pattern in patterns)
        rows = self._repo.git.text("ls-remote", "--heads", "--", self.name, *refs).splitlines()
        pairs = (row.split("\t") for row in rows)
        return {ref.removeprefix("refs/heads/"): ObjectId(tip) for tip, ref in pairs}

    def known_tip(self, branch: str) -> ObjectId | None:
        """As of the last fetch or push."""
        return self._repo.resolve(self._tracking(branch))

    def fetch(self, branch: str) -> ObjectId:
        """Bring the remote-tracking branch up to date."""
        depth = self._depth() if self.known_tip(branch) is None else ()
        self._fetch([f"+refs/heads/{branch}:{self._tracking(branch)}"], depth)
        tip = self.known_tip(branch)
        assert tip
        return tip

    def fetch_all(self, branches: Collection[str]) -> dict[str, ObjectId]:
        """The same for several, in one request. A shallow clone's new branches take a second."""
        refs = {self._tracking(branch): branch for branch in branches}
        depth = self._depth()
        known = self._repo.resolve_all(refs) if depth else refs
        for names, options in ((known.keys(), ()), (refs.keys() - known.keys(), depth)):
            if names:
                self._fetch([f"+refs/heads/{refs[name]}:{name}" for name in sorted(names)], options)
        return {refs[name]: tip for name, tip in self._repo.resolve_all(refs).items()}

    def fetch_commits(self, commits: Collection[ObjectId]) -> None:
        present = self._repo.resolve_all(commits)
        if missing := [commit for commit in commits if commit not in present]:
            self._fetch(missing, self._depth())

    def push(self, commit: ObjectId, branch: str, expected: ObjectId | None) -> None:
        """Set the remote's branch, provided that it is still at `expected`."""
        repo, ref = self._repo, f"refs/heads/{branch}"
        # The user's pre-push hook may be what uploads their large files.
        hooks = repo.settings.get("core.hookspath") or repo.common_dir / "hooks"
        options = ("--porcelain", "--no-thin", "--no-follow-tags", "--recurse-submodules=no")
        lease = f"--force-with-lease={ref}:{expected or ''}"
        pushed = Git(repo.root, {**repo.env, "LANGUAGE": "C"}, [f"core.hooksPath={hooks}"]).attempt(
            "push", *options, lease, "--", self.name, f"{commit}:{ref}"
        )
        if not pushed.status:
            return
        rows = pushed.stdout.decode(errors="replace").splitlines()
        verdict = next((row.rpartition("\t")[2] for row in rows if row.startswith("!")), "")
        if "stale info" in verdict:
            raise RefusedError(f"Someone has just pushed to {branch}. Run the command again.")
        reason = without_credentials(f"{verdict}\n{pushed.stderr}".strip())
        advice = " The token needs the `workflows` permission." * ("workflow" in verdict)
        raise ExternalError(f"{self.name} did not take {branch}.{advice}\n{reason}")

    def _tracking(self, branch: str) -> str:
        return f"refs/remotes/{self.name}/{branch}"

    def _depth(self) -> tuple[str, ...]:
        """A branch that starts before a shallow clone's cut would bring all of history."""
        return (f"--depth={_BRANCH_DEPTH}",) if self._repo.boundary() else ()

    def _fetch(self, wanted: Collection[str], depth: tuple[str, ...]) -> None:
        try:
            self._repo.git.fetch(self.name, wanted, "--no-auto-gc", *depth)
        except GitError as error:
            raise FetchError(f"Could not fetch from {self.name}:\n{error.stderr}") from None
