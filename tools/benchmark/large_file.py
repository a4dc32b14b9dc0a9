"""What a very large file costs the worker that returns it, and the caller that saves it."""

import hashlib
import json
import random
import re
import subprocess
import sys
import time
from pathlib import Path

from a2a_flask import Client

from .figures import Figure, rounded
from .wire import expect

MEBIBYTE = 2**20
BAR = 50


def memory(pid, kind):
    """In MiB: ``VmRSS`` is what a process holds, and ``VmHWM`` the most that it ever has."""
    return int(re.search(rf"{kind}:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def checksum(path):
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def large_file(rig):
    """Both processes are fresh, so the growth includes what the first file makes them import."""
    mebibytes, source, saved = rig.sizes.file_mebibytes, rig.folder / "source", rig.folder / "saved"
    noise = random.Random(0).randbytes(MEBIBYTE - 8)
    with source.open("wb") as file:
        for number in range(mebibytes):
            file.write(number.to_bytes(8) + noise)
    server = rig.ours(A2A_FILES_URL=str(rig.folder / "files"))
    worker = server.workers[0].pid
    before = memory(worker, "VmRSS")
    command = [sys.executable, "-m", __name__, server.url, source, saved]
    caller, seconds = json.loads(subprocess.check_output(command))
    expect(checksum(saved), checksum(source), "the saved file")

    file = f"{mebibytes:,} MiB file"
    growths = {"worker that returns": memory(worker, "VmHWM") - before, "caller that saves": caller}
    for who, growth in growths.items():
        work = f"Growth of a {who} a {file}"
        yield Figure(work, f"{rounded(growth)} MiB", f"{BAR} MiB", "", growth / BAR, ("<", 1))
    yield Figure(
        f"A {file}, from handler to caller's disk", f"{rounded(mebibytes / seconds)} MiB/s"
    )


def call(url, source, saved):
    before, started = memory("self", "VmRSS"), time.monotonic()
    with Client(url) as client:
        client.download(client.send(f"file {source}").artifacts[0].parts[0], saved, progress=False)
    print(json.dumps([memory("self", "VmHWM") - before, time.monotonic() - started]))


if __name__ == "__main__":
    call(*sys.argv[1:])
