"""The ``a2a-flask`` command, for any A2A agent."""

import os
import signal
import sys


def main() -> None:
    try:
        # Imported here, so that Ctrl-C during the slow part of the start is quiet too.
        from .commands import program

        program(prog_name="a2a-flask")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except SystemExit as ending:
        if ending.code == 128 + signal.SIGINT and os.name == "posix":
            # A shell stops its loop only if its child died of the signal.
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.raise_signal(signal.SIGINT)
        raise
