"""The fork's branches: moving the local ones, and reading and pushing a remote's."""

from collections.abc import Collection

from syncer.credentials import without_credentials
from syncer.errors import ExternalError, RefusedError, UsageError
from syncer.git.command import Git, GitError
from syncer.git.mirror import is_local
from syncer.git.objects import ObjectId
from syncer.git.repository import Repository


def check_branch_name(repo: Repository, branch: str) -> None:
    """Refuse a name that git could not give a new branch here, or would read as something else."""
    valid = not repo.git.attempt("check-ref-format", f"refs/heads/{branch}").status
    ambiguous = ("-", "refs/", *(f"{remote}/" for remote in repo.remotes))
    if not valid or branch.startswith(ambiguous) or branch in ("HEAD", "@"):
        raise UsageError(f"'{branch}' is not a valid branch name. Choose another --branch.")
    for other in branch_tips(repo, "refs/heads/"):
        if other.startswith(f"{branch}/") or branch.startswith(f"{other}/"):
            raise UsageError(
                f"git cannot have a branch '{branch}' beside '{other}'. Choose another --branch."
            )


def branch_tips(repo: Repository, place: str, *options: str) -> dict[str, ObjectId]:
    """Return the tip of each branch below a place such as refs/heads/, by its name there."""
    listed = repo.git.text("for-each-ref", "--format=%(objectname) %(refname)", *options, place)
    pairs = (row.split(" ", 1) for row in listed.splitlines())
    return {ref.removeprefix(place): ObjectId(tip) for tip, ref in pairs}


def move_branch(
    repo: Repository, branch: str, old: ObjectId | None, new: ObjectId | None, reason: str
) -> None:
    """Move, make or delete a branch in one step, provided that it is still at `old`."""
    if old == new:
        return
    _refuse_if_being_rebased(repo, branch)
    ref, checkout = f"refs/heads/{branch}", repo.checkout_of(branch)
    if checkout is None:
        change = (ref, new) if new else ("-d", ref)
        moved = repo.git.attempt("update-ref", "-m", reason, *change, old or "", shielded=True)
    elif old and new and repo.branch_tip(branch) == old:
        forward = ("merge", "--ff-only", "--no-squash", "--no-autostash", "--no-stat")
        forward_safely = (*forward, "--no-verify-signatures", "--no-overwrite-ignore")
        # `reset --keep` would unstage everything, even files that the two commits share.
        back = ("switch", "--no-overwrite-ignore", "--no-track", "--force-create", branch)
        how = forward_safely if repo.is_ancestor(old, new) else back
        moved = Git(checkout, repo.env, ["maintenance.auto=false"]).attempt(
            *how, "--quiet", new, env={"GIT_REFLOG_ACTION": reason}, shielded=True
        )
        if moved.status:
            raise RefusedError(
                f"{branch} is checked out in {checkout}, and git would not update it there. "
                "Commit or stash what is in the way, or switch to another branch, and run "
                f"the command again.\n{moved.stderr.strip()}"
            )
    else:
        raise RefusedError(
            f"{branch} is checked out in {checkout} and cannot be changed there now. "
            "Switch to another branch and run the command again."
        )
    if moved.status and repo.branch_tip(branch) != old:
        raise RefusedError(f"Something else moved {branch} just now. Run the command again.")
    if moved.status:
        raise GitError("update-ref", moved.stderr)


def _refuse_if_being_rebased(repo: Repository, branch: str) -> None:
    for pattern in ("rebase-*/head-name", "worktrees/*/rebase-*/head-name"):
        for note in repo.common_dir.glob(pattern):
            if note.read_text(errors="surrogateescape").strip() == f"refs/heads/{branch}":
                raise RefusedError(f"{branch} is being rebased. Finish or abort that first.")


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
        """Where the remote had a branch at the last fetch or push."""
        return self._repo.resolve(self._tracking(branch))

    def fetch(self, branch: str) -> ObjectId:
        """Bring the remote-tracking branch up to date."""
        depth = self._depth() if self.known_tip(branch) is None else ()
        self._fetch([f"+refs/heads/{branch}:{self._tracking(branch)}"], depth)
        tip = self.known_tip(branch)
        assert tip
        return tip

    def fetch_all(self, branches: Collection[str]) -> dict[str, ObjectId]:
        """Fetch several branches in one request, or two if some are new to a shallow clone."""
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
        problem = f"Could not fetch from {self.name}."
        self._repo.git.fetch(self.name, wanted, "--no-auto-gc", *depth, problem=problem)
