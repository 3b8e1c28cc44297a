#!/usr/bin/env python3
"""Times bucketmill alone: on a tiny input, one core, ten times the input or little memory, and against its floor. Needs Linux."""

import os
import statistics
import subprocess
import sys
import tempfile
from argparse import Namespace
from functools import partial
from pathlib import Path

sys.path.extend(str(Path(__file__).resolve().parent / folder) for folder in ("yardstick", "variety"))
from contest import Command, data_folder, parser_for, run_afresh
from peers import INPUTS
from yardstick import HERE, PRODUCT, command_for, helper


def command(binary: str, job: str, data: Path, memory_mib: int = 0) -> Command:
    return lambda out: command_for(PRODUCT, job, data, out, Namespace(bin=binary, memory=memory_mib))


def pinned(cores: list[int], inner: Command, out: Path) -> list[str]:
    return ["taskset", "-c", ",".join(map(str, cores)), *inner(out)]


def medians(commands: list[Command], runs: int, scratch: Path) -> list[float]:
    """The commands take turns, so that a slow spell of the machine falls on all of them."""
    rounds = [[run_afresh(each, scratch / "run").seconds for each in commands] for _ in range(runs)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def prepared(job: str, data: Path, scale: float, seed: int) -> Path:
    helper("datasets.py", data, scale, seed, *INPUTS[job])
    return data


def tiny(options: Namespace, scratch: Path) -> None:
    (scratch / "text").mkdir()
    (scratch / "text/0.txt").write_text("".join(f"word{n:02} and more of it\n" for n in range(50))[:1000])
    [seconds] = medians([command(options.bin, "wordcount", scratch)], 21, scratch)
    print(f"wordcount  of 1 KB: {seconds * 1000:.1f} ms", flush=True)


def cores(options: Namespace, scratch: Path) -> None:
    first, second, *_ = sorted(os.sched_getaffinity(0))
    for job in options.jobs or INPUTS:
        free = command(options.bin, job, prepared(job, data_folder(options), options.scale, options.seed))
        one, two = medians([partial(pinned, [first], free), partial(pinned, [first, second], free)], options.runs, scratch)
        print(f"{job:10} one core {one:6.2f} s, two {two:6.2f} s: {one / two:.2f} times as fast", flush=True)


def seconds_per_gb(job: str, data: Path, options: Namespace, scratch: Path) -> float:
    [seconds] = medians([command(options.bin, job, data, 1024)], options.runs, scratch)
    return seconds * 1e9 / sum(file.stat().st_size for name in INPUTS[job] for file in (data / name).rglob("*") if file.is_file())


def size(options: Namespace, scratch: Path) -> None:
    for job in options.jobs or ("wordcount", "groupby", "sort"):
        small = seconds_per_gb(job, prepared(job, data_folder(options), options.scale, options.seed), options, scratch)
        # The large inputs are not cached, so that the disk holds only one at a time.
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            large = seconds_per_gb(job, prepared(job, Path(folder), options.scale * 10, options.seed), options, Path(folder))
        print(f"{job:10} {small:6.2f} s/GB, at ten times the size {large:6.2f}: {large / small:.2f} times the cost", flush=True)


def memory(options: Namespace, scratch: Path) -> None:
    for job in options.jobs or INPUTS:
        data = prepared(job, data_folder(options), options.scale, options.seed)
        free, capped, least = (command(options.bin, job, data, mib) for mib in (0, 256, 128))
        usual, slower = medians([free, capped], options.runs, scratch)
        peaks = " and ".join(f"{run_afresh(each, scratch / 'run').peak_mib:.0f}" for each in (capped, least))
        print(f"{job:10} at 256 MiB {slower / usual:.2f} times as long; peaks at 256 and 128 MiB: {peaks}", flush=True)


def floor(options: Namespace, scratch: Path) -> None:
    for job in options.jobs or INPUTS:
        data = prepared(job, data_folder(options), options.scale, options.seed)
        [seconds] = medians([command(options.bin, job, data)], options.runs, scratch)
        folders = [scratch / "run/out", *(data / name for name in INPUTS[job])]
        steps = subprocess.check_output(["cargo", "bench", "--quiet", "--bench=floor", "--", *folders], cwd=HERE, text=True)
        print(f"{job:10} {seconds:6.2f} s; {steps.strip()}", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (tiny, cores, size, memory, floor)}
    parser = parser_for(__doc__, "yardstick")
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--bin", required=True, help="a release build of bucketmill")
    parser.add_argument("--jobs", nargs="+", choices=list(INPUTS), help="in place of the usual jobs")
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    for part in options.parts:
        with tempfile.TemporaryDirectory(dir=options.cache.resolve()) as scratch:
            parts[part](options, Path(scratch))


if __name__ == "__main__":
    main()
