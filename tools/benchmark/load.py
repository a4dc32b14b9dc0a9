"""Load from wrk, with every reply checked by ``check.lua``."""

import subprocess
from pathlib import Path
from typing import NamedTuple

from .rig import program
from .wire import COMPLETED, HEADERS, WrongReply, envelope, saying

REQUEST_ID = "request-@"


class Load(NamedTuple):
    """The arguments of ``check.lua``."""

    cases: list[tuple[str, str]]
    section: str = "artifacts"
    phrase: str = COMPLETED


SENDS = Load([(envelope("SendMessage", saying("hi-@", message_id="m-@"), REQUEST_ID), "hi-@")])
#: The same request, to a view that only sends it back.
ECHOES = SENDS._replace(section="parts", phrase="SendMessage")


def replies_per_second(url, load, connections, seconds):
    """Raises ``WrongReply`` if any reply is wrong or lost."""
    command = [program("wrk"), "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "60s"]
    for name, value in HEADERS.items():
        command += ["-H", f"{name}: {value}"]
    command += ["-s", str(Path(__file__).with_name("check.lua")), f"{url}/", "--"]
    command += [load.section, load.phrase, *(text for case in load.cases for text in case)]
    output = subprocess.run(
        command, stdout=subprocess.PIPE, check=True, text=True, errors="replace"
    ).stdout
    *counts, sample = output.partition("checked: ")[2].split(" ", 4)
    right, wrong, lost, microseconds = map(int, counts)
    if wrong or lost:
        raise WrongReply(f"{right} replies right, {wrong} wrong, {lost} lost. {sample}".strip())
    return right / microseconds * 1e6 if right else 0
