"""Keeps the last answer to a question about a whole fork, until anything that it rests on moves."""

import json
from collections.abc import Callable
from typing import TypeVar

from pydantic import TypeAdapter

from syncer.files import digest, memoize_to_file, stat_key
from syncer.fork.advice import advised
from syncer.fork.state import ForkState
from syncer.memo import source_digest

T = TypeVar("T")

# With fewer commits of the fork's own, the answer is as quickly worked out.
MANY_COMMITS = 100


def recalled(
    state: ForkState, purpose: str, facts: object, kind: type[T], answer: Callable[[], T]
) -> T:
    """The answer, which may rest on `facts`, the fork's commit, its config and upstream."""
    session, fork = state.session, state.session.fork
    if len(state.history.commits) < MANY_COMMITS:
        return answer()
    histories = {session.upstream, session.base_history}
    question = [
        facts,
        [advised(fork, "pick"), advised(fork, "status")],  # An answer may hold advice.
        [state.tip, state.base.commit, state.base.is_fetched, session.asked_pulls],
        sorted((one.tip, one.mirror.can_fetch) for one in histories if one.is_read),
        [fork.config.model_dump(), session.scratch.settings],
        [stat_key(fork.repo.common_dir / "info/attributes"), source_digest()],
    ]
    file = session.upstream.mirror.path / f"{purpose}-{digest(fork.target)}"
    codec = TypeAdapter(kind)
    kept = memoize_to_file(
        file, digest(question).encode(), lambda: json.dumps(codec.dump_python(answer())).encode()
    )
    return codec.validate_python(json.loads(kept))
