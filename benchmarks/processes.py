"""Time and peak memory of a clinrel command in a new process."""

import os
import subprocess
import sys
import time
from typing import NamedTuple


class Usage(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.cpu_seconds:.1f} s of CPU, {self.peak_megabytes:,.0f} MB"


def measure_command(*arguments: object) -> Usage:
    """Run `clinrel ARGUMENTS`, and return its resource usage."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "clinrel", *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Usage(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak_bytes / 1e6)
