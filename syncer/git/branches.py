"""Makes, moves and deletes the user's branches, and updates a checkout that has one."""

from syncer.errors import RefusedError, UsageError
from syncer.git.command import Git, GitError
from syncer.git.objects import ObjectId
from syncer.git.repository import Repository


def check_branch_name(repo: Repository, branch: str) -> None:
    """Refuse a name that git could not give a new branch here, or would read as something else."""
    valid = not repo.git.attempt("check-ref-format", f"refs/heads/{branch}").status
    ambiguous = ("-", "refs/", *(f"{remote}/" for remote in repo.remotes))
    if not valid or branch.startswith(ambiguous) or branch in ("HEAD", "@"):
        raise UsageError(f"'{branch}' is not a valid branch name. Choose another --branch.")
    for other in repo.git.text(
        "for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads"
    ).split():
        if other.startswith(f"{branch}/") or branch.startswith(f"{other}/"):
            raise UsageError(
                f"git cannot have a branch '{branch}' beside '{other}'. Choose another --branch."
            )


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
