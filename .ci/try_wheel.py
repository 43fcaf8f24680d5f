"""Uses the installed Python package as a harness would, in a folder that holds numbers.txt."""

import subprocess
import sys
import time
from pathlib import Path

import probe

command = str(Path(sys.prefix, "bin", "probe"))
with open("numbers.bz2", "wb") as packed:
    file = probe.record(["bzip2", "--stdout", "numbers.txt"], "-wheel.probe", stdout=packed)
prediction = probe.run(file, budget="300ms", copies=2)
assert prediction["jobs_per_hour"] == 2 * 3600 / prediction["predicted_seconds"], prediction
advice = probe.advise(file)
assert advice["request"]["seconds"] > advice["seconds"], advice

try:
    probe.record(["true"], file)
except probe.ProbeError as error:
    assert "at least 1 s" in str(error), error
else:
    raise AssertionError("an older file passed for a new probe")

socket = Path("probe.sock").absolute()
with subprocess.Popen([command, "daemon", f"--socket={socket}", "--state-dir=state"]) as daemon:
    try:
        while not socket.exists():
            assert daemon.poll() is None
            time.sleep(0.05)
        probe.run(file, socket=socket, history="history.db")
        kinds = [event["kind"] for event in probe.events(socket, job=1)]
        assert (kinds[0], kinds[-2:]) == ("job_started", ["prediction", "job_finished"]), kinds
    finally:
        daemon.terminate()
