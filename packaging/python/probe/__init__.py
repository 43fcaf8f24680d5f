"""Records a program, and predicts its run time from the probe.

Each function runs the `probe` command that this package installs. Further keyword arguments
become that command's options, so `max_size="10M"` is `--max-size=10M`.
"""

from probe._commands import advise, record, run
from probe._documents import Advice, Event, Phase, Prediction, ProbeError, Request
from probe._events import events

__all__ = [
    "Advice",
    "Event",
    "Phase",
    "Prediction",
    "ProbeError",
    "Request",
    "advise",
    "events",
    "record",
    "run",
]
