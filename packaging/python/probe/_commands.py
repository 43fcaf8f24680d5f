"""Runs the `probe` command."""

from __future__ import annotations

import json
import os
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import IO, Any, Union, cast

from probe._documents import Advice, Prediction, ProbeError

# Python 3.9 cannot join types with `|` outside an annotation.
PathLike = Union[str, "os.PathLike[str]"]
Option = Union[PathLike, float, bool, None]  # noqa: UP007
Stream = Union[IO[Any], int, None]  # noqa: UP007


def command_line(name: str, options: Mapping[str, Option]) -> list[str]:
    """A value shares its word with its option, so it can never be read as another."""
    installed = metadata.files("probe-predict") or []
    words = [str(next(file.locate() for file in installed if file.name == "probe")), name]
    for key, value in options.items():
        flag = "--" + key.replace("_", "-")
        if value is True:
            words.append(flag)
        elif value is not None and value is not False:
            words.append(f"{flag}={os.fspath(value) if isinstance(value, os.PathLike) else value}")
    return words


def failure(stderr: str) -> ProbeError:
    return ProbeError(stderr.strip().removeprefix("probe: "))


def _words(paths: Iterable[PathLike]) -> list[str]:
    return [os.fspath(path) for path in paths]


def _document(name: str, files: Iterable[PathLike], options: Mapping[str, Option]) -> Any:
    words = [*command_line(name, {**options, "json": True}), "--", *_words(files)]
    done = subprocess.run(words, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode != 0:
        raise failure(done.stderr)
    return json.loads(done.stdout)


def _identity(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_ino, path.stat().st_ctime_ns) if path.exists() else None


def record(
    command: Sequence[PathLike] | None = None,
    output: PathLike = "program.probe",
    *,
    stdin: Stream = None,
    stdout: Stream = None,
    **options: Option,
) -> Path:
    """Runs `command`, or watches the process `pid=…`, and returns the path of its probe.

    The program's own failure is no error as long as a probe was written. Its standard error
    is passed on when it has ended.
    """
    if isinstance(command, str):
        raise TypeError("give the command as a list of words, such as ['gzip', '-9', 'big.txt']")
    path = Path(output)
    before = _identity(path)
    words = command_line("record", {**options, "output": path})
    words += ["--", *_words(command)] if command else []
    done = subprocess.run(words, stdin=stdin, stdout=stdout, stderr=subprocess.PIPE, check=False)
    if _identity(path) == before:
        raise failure(done.stderr.decode(errors="replace"))
    os.write(2, done.stderr)
    return path


def run(probe: PathLike, **options: Option) -> Prediction:
    """Predicts the recorded run's time on this machine."""
    return cast(Prediction, _document("run", [probe], options))


def advise(*probes: PathLike, **options: Option) -> Advice:
    """Says what to request, perhaps for another `input_size=…` or number of `threads=…`."""
    return cast(Advice, _document("advise", probes, options))
