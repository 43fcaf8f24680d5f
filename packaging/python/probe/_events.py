"""Follows the daemon's events."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Iterable, Iterator

from probe._commands import PathLike, command_line, failure
from probe._documents import Event


def events(
    socket: PathLike | None = None,
    *,
    job: int | None = None,
    kinds: Iterable[str] = (),
    after: int | None = None,
    follow: bool = True,
) -> Iterator[Event]:
    """Yields events from the first call of `next` on, or those `after` a `seq`.

    With `job`, it yields that job's events from its start, and ends when the job does.
    Without `follow`, it yields only what the daemon has kept so far.
    """
    options = {"socket": socket, "job": job, "kind": ",".join(kinds) or None, "after": after}
    words = command_line("events", {**options, "no_follow": not follow, "json": True})
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as child:
        try:
            yield from map(json.loads, child.stdout or ())
            _, stderr = child.communicate()
            if child.returncode != 0:
                raise failure(stderr)
        finally:
            child.kill()
