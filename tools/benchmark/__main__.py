"""The benchmark. Exits with 1 if a row fails; a missed bar is only reported."""

import argparse
import signal
import sys
import time
import traceback
from functools import partial

from tests.support.servers import ROOT

from . import (
    clients,
    distant,
    finding,
    footprint,
    large,
    large_file,
    large_store,
    machine,
    paced,
    reading,
    report,
    streams,
    throughput,
    workflows,
)
from .asynchronous import async_handlers
from .rig import FULL, NAMES, QUICK, Rig, Unavailable

ROWS = {
    "send": throughput.send,
    "get": throughput.get_task,
    "get-streamed": reading.streamed,
    "get-random": reading.random_task,
    "late-turn": reading.late_turn,
    "long-tasks": reading.many_long_tasks,
    "stream": streams.stream,
    "paced": paced.cost,
    "crowd": paced.crowd,
    "async": async_handlers,
    "delay": streams.delay,
    "subscriptions": footprint.subscriptions,
    "idle": footprint.idle,
    "file": footprint.file_part,
    "large-file": large_file.large_file,
    "pairs": large.pairs,
    "large-result": large.large_result,
    "client": clients.client,
    **{name.lower(): partial(throughput.send_on, kind) for kind, name in NAMES.items()},
    **{f"distant-{kind}": partial(distant.round_trips, kind) for kind in distant.KINDS},
    "parked": workflows.parked,
    "resuming": workflows.resuming,
    "timers": workflows.timers,
    "long-handler": workflows.long_handler,
    "chat": workflows.chat,
    "steps": workflows.steps,
    "fan-out": workflows.fan_out,
    "children": workflows.children,
    "agent-loop": workflows.agent_loop,
    "celery": throughput.celery,
    "metrics": throughput.metrics,
    **{f"finding-{name.lower()}": partial(finding.finding, k) for k, name in NAMES.items()},
    **{f"million-{name.lower()}": partial(large_store.million, k) for k, name in NAMES.items()},
}


def run(name, sizes):
    """None if the row cannot run on this machine."""
    result = report.Result(machine.description(), machine.fsync_milliseconds())
    started = time.monotonic()
    print(f"{name} (fsync {result.fsync_milliseconds:.2f} ms)")
    try:
        with Rig(sizes) as rig:
            try:
                for figure in ROWS[name](rig):
                    result.figures.append(figure)
                    print(" ", report.table_line(figure.cells))
            except Exception as error:
                error.add_note(rig.log_tails())
                raise
    except Unavailable as reason:
        print(f"  skipped: {reason}")
        return None
    except Exception:
        traceback.print_exc()
        result.failed = True
    print(f"  {'FAILED' if result.failed else 'done'} in {time.monotonic() - started:.0f} s")
    return result


def main():
    parser = argparse.ArgumentParser("python -m tools.benchmark", description=__doc__)
    rows_help = f"by default all, or with --write those of the docs: {', '.join(ROWS)}"
    parser.add_argument("rows", nargs="*", help=rows_help)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--quick", action="store_true", help="tiny sizes, to see that it works")
    mode.add_argument("--write", action="store_true", help="update these rows in the docs")
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in ROWS]:
        parser.error(f"no row is named {unknown[0]!r}; choose from {', '.join(ROWS)}")

    # The servers have sessions of their own, so only unwinding stops them.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.stdout.reconfigure(line_buffering=True)
    print(machine.description(), report.table_line(report.HEADINGS), sep="\n")
    failed = []
    for name in options.rows or (report.SHOWN if options.write else ROWS):
        result = run(name, QUICK if options.quick else FULL)
        if result and options.write:
            report.write(ROOT / "docs/performance.md", name, result)
        if result and result.failed:
            failed.append(name)
    return f"Failed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
