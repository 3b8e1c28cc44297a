"""Starts programs on loopback for the checks of the chart, the metrics and the page, and stops them."""

import atexit
import json
import os
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CHART = str(ROOT / "charts/bucketmill")
os.environ["PATH"] = f"{os.environ['BINARY_FOLDER']}:{ROOT}/target/tools/kubernetes/bin:{os.environ['PATH']}"


def free_port():
    """A closed connection lingers on it for a minute, so the system gives it only to a server that names it."""
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()):
        server.accept()[0].close()
        return server.getsockname()[1]


def run(*command, code=0):
    ended = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert ended.returncode == code, f"{command} exited with {ended.returncode}:\n{ended.stdout}{ended.stderr}"
    return ended.stdout if code == 0 else ended.stdout + ended.stderr


def start(*command, **options):
    log = open(f"{Path(command[0]).name}.log", "a")
    process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, **options)
    atexit.register(lambda: (process.kill(), process.wait()))
    return process


def until(condition, seconds=180):
    deadline, problem = time.monotonic() + seconds, None
    while time.monotonic() < deadline:
        try:
            if found := condition():
                return found
        except OSError as error:
            problem = error
        time.sleep(0.1)
    logs = "".join(f"\n{log}:\n{log.read_text()[-1500:]}" for log in Path().glob("*.log"))
    raise AssertionError(f"the condition never came true ({problem}){logs}")


def fetch(url, **headers):
    with urllib.request.urlopen(urllib.request.Request(url, headers=headers)) as reply:
        return reply.read().decode()


def status(output):
    return json.loads(run("bucketmill", "status", output, "--json"))


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(content if isinstance(content, str) else json.dumps(content))
    return name
