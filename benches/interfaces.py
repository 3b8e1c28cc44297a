"""Times word count through each of bucketmill's interfaces: interfaces.py TEXT [INTERFACE...]. Needs Linux.

Build first: cargo build --release --bins --example wordcount --example wordcount-batches
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RELEASE = ROOT / "target/release"
RUNS = 3
JOBS = {
    "job-file": ROOT / "benches/yardstick/jobs/wordcount.toml",
    "python-mapper": ROOT / "benches/python-mapper.toml",
    "python": ROOT / "examples/wordcount/python.toml",
}
PROGRAMS = {"rust-batches": RELEASE / "examples/wordcount-batches", "rust-records": RELEASE / "examples/wordcount"}


def measure(interface: str, text: str) -> tuple[float, float, float]:
    """The wall seconds, the engine's CPU seconds, and those of the programs that it ran."""
    with tempfile.TemporaryDirectory() as scratch:
        output = f"{scratch}/out"
        if interface in JOBS:
            command = [str(RELEASE / "bucketmill"), "run", str(JOBS[interface]), "--input", text, "--output", output]
        else:
            command = [str(PROGRAMS[interface]), text, output]
        start = time.perf_counter()
        process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        # Until it is reaped, a process's own time can be told from its children's.
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        wall = time.perf_counter() - start
        fields = Path(f"/proc/{process.pid}/stat").read_text().rsplit(")", 1)[1].split()
        user, system, children_user, children_system = (int(ticks) / os.sysconf("SC_CLK_TCK") for ticks in fields[11:15])
        if process.wait():
            sys.exit(f"failed: {' '.join(command)}")
        return wall, user + system, children_user + children_system


def main() -> None:
    interfaces = sys.argv[2:] or [*JOBS, *PROGRAMS]
    rounds = [[measure(interface, sys.argv[1]) for interface in interfaces] for _ in range(RUNS)]
    for interface, runs in zip(interfaces, zip(*rounds, strict=True), strict=True):
        wall, engine, programs = map(statistics.median, zip(*runs, strict=True))
        print(f"{interface:14} {wall:8.3f} s, CPU: engine {engine:6.2f} s, programs {programs:6.2f} s")


if __name__ == "__main__":
    main()
