"""Reads a pause of format 1, whose kinds of step and phases were told by optional fields."""

from typing import Any

Record = dict[str, Any]


def from_format_1(old: Record) -> Record:
    """The same pause as a record of format 2. Fields that are left over are ignored."""
    operation = {**old["bump"], "kind": "bump"} if old.get("bump") else old["options"]
    remaining = list(map(_todo, old["remaining"]))
    return {
        **old,
        "operation": operation,
        "remaining": remaining,
        "phase": _phase(old),
        "format": 2,
    }


def _todo(old: Record) -> Record:
    if reason := old.get("refusal") or old.get("skip"):
        return {**old, "kind": "omit", "reason": reason, "is_refused": bool(old.get("refusal"))}
    if old.get("replays"):
        return {**old, "kind": "replay"}
    return {**old, "kind": "revert" if old.get("undoes") else "pick"}


def _phase(old: Record) -> Record:
    if not (conflict := old.get("conflict")):
        return {"kind": "refused" if old["stopped_at"] else "running"}
    original = {**conflict["original"], "todo": _todo(conflict["original"]["target"])}
    conflicted = {**conflict, "original": original, "kind": "conflicted"}
    if commit := conflict.get("committed_as"):
        return {"kind": "resolved", "conflict": conflicted, "commit": commit}
    return conflicted
