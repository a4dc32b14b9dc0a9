"""What a figure was measured on."""

import os
import platform
import re
import time
from importlib.metadata import version
from pathlib import Path
from statistics import median
from tempfile import TemporaryFile

import psutil

from .rig import DISK


def description():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = psutil.virtual_memory().total / 2**30
    return (
        f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}, {memory:.0f} GiB, "
        f"Python {platform.python_version()}, a2a-sdk {version('a2a-sdk')}"
    )


def fsync_milliseconds():
    """To append a page and sync it, on the disk that the databases are put on."""
    times = []
    with TemporaryFile(dir=DISK, buffering=0) as file:
        for _ in range(50):
            started = time.perf_counter()
            file.write(bytes(4096))
            os.fsync(file.fileno())
            times.append(time.perf_counter() - started)
    return median(times) * 1000
