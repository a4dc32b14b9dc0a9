"""Commands that cannot see the checkout."""

import os
import subprocess


def environment():
    return {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


def run(*command, cwd):
    """The command's output. It must succeed."""
    done = subprocess.run(command, cwd=cwd, env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
