#!/usr/bin/env python3
"""Records a command through the daemon, follows its events, and predicts from its probe.

Usage: harness.py SOCKET COMMAND [ARGUMENT...]
"""

import http.client
import json
import os
import socket
import sys
from typing import Any


def request(method: str, path: str, body: object = None) -> http.client.HTTPResponse:
    connection = http.client.HTTPConnection("localhost")
    connection.sock = socket.socket(socket.AF_UNIX)
    connection.sock.connect(sys.argv[1])
    connection.request(method, path, None if body is None else json.dumps(body))
    response = connection.getresponse()
    if response.status >= 400:
        sys.exit(json.load(response)["error"])
    return response


def do_job(**job: object) -> Any:
    """Starts a job, prints its milestones, and returns it once it has finished."""
    number = json.load(request("POST", "/v1/jobs", job))["id"]
    # A job's stream starts at its first event, however late we ask, and ends with its last.
    for line in request("GET", f"/v1/events?job={number}"):
        event = json.loads(line)
        if event["kind"] == "job_failed":
            sys.exit(event["error"])
        if event["kind"] not in ("interval", "progress", "notice"):
            print(event["seq"], event["kind"], flush=True)
    return json.load(request("GET", f"/v1/jobs/{number}"))


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    recorded = do_job(
        kind="record",
        command=sys.argv[2:],
        directory=os.getcwd(),
        environment=dict(os.environ),
    )
    result = do_job(kind="run", probe=recorded["probe"])["result"]
    request("DELETE", f"/v1/probes/{recorded['probe']}")
    low, high = result["interval_seconds"]
    print(f"predicted {result['predicted_seconds']:.2f} s ({low:.2f} to {high:.2f})")


if __name__ == "__main__":
    main()
