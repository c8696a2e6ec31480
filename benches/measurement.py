"""Timers, and the memory and CPU usage of processes from /proc."""

import contextlib
import os
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from figures import Bytes, Seconds


class Timings:
    """Duration samples by name; indexing gives the median. Interleave compared samples to cancel load drift."""

    def __init__(self) -> None:
        self._samples: defaultdict[str, list[float]] = defaultdict(list)

    @contextlib.contextmanager
    def time_block(self, name: str) -> Iterator[None]:
        start_time = time.perf_counter()
        yield
        self.add_sample(name, time.perf_counter() - start_time)

    def add_sample(self, name: str, seconds: float) -> None:
        self._samples[name].append(seconds)

    def __getitem__(self, name: str) -> Seconds:
        return Seconds(statistics.median(self._samples[name]))

    def __iter__(self) -> Iterator[str]:
        return iter(self._samples)


def measure_median_time(run_count: int, action: Callable[[], object]) -> Seconds:
    timings = Timings()
    for _ in range(run_count):
        with timings.time_block("action"):
            action()
    return timings["action"]


def get_memory_usage(pids: Iterable[int], field: str = "VmRSS") -> Bytes:
    """Sums `field` of /proc/PID/status over `pids`. `VmRSS` includes shared libraries; `VmHWM` is its peak."""
    total_bytes = 0
    for pid in pids:
        for line in Path(f"/proc/{pid}/status").read_text().splitlines():
            columns = line.split()
            if columns[0] == f"{field}:":
                total_bytes += int(columns[1]) * 1024

    return Bytes(total_bytes)


def get_cpu_time(pids: Iterable[int]) -> float:
    """Returns the user and system CPU seconds of `pids`, skipping processes that have exited."""
    ticks = 0
    for pid in pids:
        with contextlib.suppress(OSError):
            fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
            user_ticks = int(fields[11])
            system_ticks = int(fields[12])
            ticks += user_ticks + system_ticks

    return ticks / os.sysconf("SC_CLK_TCK")


def get_directory_size(directory: Path) -> Bytes:
    return Bytes(sum(path.stat().st_size for path in directory.rglob("*") if path.is_file()))
