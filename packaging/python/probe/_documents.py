"""The most used keys of Probe's JSON documents. The manual lists the rest, which are present too."""

from __future__ import annotations

from typing import Any, TypedDict


class ProbeError(Exception):
    """A command failed, or the daemon refused. The message is Probe's own."""


class Phase(TypedDict):
    weight: float
    origin_seconds: float
    seconds: float
    verification: str
    functions: list[str]


class Prediction(TypedDict):
    predicted_seconds: float
    interval_seconds: list[float]
    mean_interval_seconds: list[float]
    idle_seconds: float
    origin_seconds: float
    ratio: float
    quality: float
    warnings: list[str]
    warning_codes: list[str]
    phases: list[Phase]
    time_split: dict[str, float]
    causes: dict[str, float]
    jobs_per_hour: float
    peak_memory_bytes: int
    safe_limit_seconds: float
    whole_job: dict[str, Any] | None


class Request(TypedDict):
    seconds: int
    memory_bytes: int
    cores: int


class Advice(TypedDict):
    seconds: float
    interval_seconds: list[float]
    memory_bytes: int
    memory_interval_bytes: list[int]
    cores: int
    request: Request
    basis: str
    warnings: list[str]


# Every event has `seq`, `time`, `job` and `kind`. Its other keys depend on its kind.
Event = dict[str, Any]
