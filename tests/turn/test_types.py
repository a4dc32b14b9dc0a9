"""What mypy makes of an author's steps, forms and sends."""

import re
import subprocess
import sys

from tests.support.servers import ROOT

PROGRAM = """
from dataclasses import dataclass
from pydantic import BaseModel
from a2a_flask import Client, Turn, current_turn

@dataclass
class Receipt:
    account: str

class Details(BaseModel):
    account: str

def charge(total: int) -> Receipt:
    return Receipt(current_turn().step_key)

async def acharge(total: int) -> Receipt:
    return charge(total)

def plain(turn: Turn) -> str:
    receipt = turn.step("charge", charge, 9, retries=2)
    receipt.acount  # attr-defined
    turn.step("charge", lambda: charge(9)).acount  # attr-defined
    details = turn.ask("Where to?", schema=Details)
    details.acount  # attr-defined
    return receipt.account + details.account + turn.ask("More?").text

async def coroutine(turn: Turn) -> str:
    receipt = await turn.astep("charge", acharge, 9)
    receipt.acount  # attr-defined
    return receipt.account

def send(client: Client) -> str:
    return client.send("hello", wait=False).id
"""


def test_mypy_finds_each_misspelt_field_and_nothing_else(tmp_path):
    options = ["--strict", "--config-file=", f"--cache-dir={tmp_path}", "--follow-imports=silent"]
    command = [sys.executable, "-m", "mypy", *options, "-c", PROGRAM]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    found = re.findall(r"^<string>:(\d+): error: .*\[([\w-]+)\]$", report, re.MULTILINE)
    lines = enumerate(PROGRAM.splitlines(), 1)
    assert found == [(str(n), line.split("# ")[1]) for n, line in lines if "# " in line], report
