"""``python -m tools.chaos``: the long chaos run. docs/guarantees.md describes it."""

import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import click
import pytest

from tools.chaos.checker import check
from tools.chaos.cluster import SETUPS
from tools.chaos.growth import SLACK, check_growth, early_and_late
from tools.chaos.run import run


@click.command(context_settings={"show_default": True})
@click.option("--setup", "setups", type=click.Choice(SETUPS), multiple=True, default=list(SETUPS))
@click.option("--seed", default=1, help="Decides the jobs, the faults and the receivers' moods.")
@click.option("--tasks", type=click.IntRange(min=4), default=20_000)
@click.option("--faults", type=click.IntRange(min=0), default=200)
@click.option("--keep-logs", is_flag=True, help="Keep the servers' logs even if all is well.")
def main(setups, seed, tasks, faults, keep_logs):
    """Run clients against servers under faults, and check the guarantees."""
    passed = [_passes(setup, seed, tasks, faults, keep_logs) for setup in setups]
    sys.exit(not all(passed))


def _passes(setup, seed, tasks, faults, keep_logs):
    folder, started = Path(tempfile.mkdtemp(prefix=f"a2a-chaos-{setup}-")), time.monotonic()
    try:
        result = run(folder, setup, seed, tasks, faults)
    except (pytest.skip.Exception, pytest.fail.Exception) as absent:
        click.echo(f"{setup}: not run: {absent}")
        shutil.rmtree(folder)
        return False
    violations = check(result.history) + check_growth(result.samples)
    seconds = time.monotonic() - started
    click.echo(f"{setup}, seed {seed}: {len(violations)} violations in {seconds:.0f} s")
    for name, figure in _figures(result).items():
        click.echo(f"  {name}: {figure}")
    for violation in violations[:20]:
        click.echo(f"  BROKEN {violation.rule!r} in {violation.context_id}: {violation.detail}")
    if violations or keep_logs:
        click.echo(f"  logs: {folder}")
    else:
        shutil.rmtree(folder)
    return not violations


def _figures(result):
    history = result.history
    rows = [stored.row for stored in history.tasks.values()]
    return {
        "tasks": _tally(Counter(str(row.state) for row in rows if not row.parent)),
        "children": _tally(Counter(str(row.state) for row in rows if row.parent)),
        "faults": _tally(result.faults),
        "tasks whose last turn ran again": sum(row.attempt > 1 for row in rows),
        "cancels acknowledged": sum(job.cancel_acknowledged for job in history.jobs),
        "wakes acknowledged": sum(len(job.wakes) for job in history.jobs),
        "steps committed": sum(k == "returned" for w in history.witnessed.values() for k, _ in w),
        "undos called": sum(len(w.get(("undid", "steps"), ())) for w in history.witnessed.values()),
        **{
            f"{worker}, {measure}": "{:.1f} to {:.1f}".format(*early_and_late(samples, measure))
            for worker, samples in result.samples.items()
            for measure in SLACK
        },
        "samples": ", ".join(f"{len(each)} of a {name}" for name, each in result.samples.items()),
        "Celery workers restarted unasked": dict(result.celery_restarts) or 0,
        "events seen": sum(len(events) for job in history.jobs for events in job.sightings),
        "webhook posts": _tally(result.posts),
        "webhook repeats": sum(
            len(posts) - len({post.seq for post in posts}) for posts in history.deliveries.values()
        ),
    }


def _tally(counts):
    return f"{counts.total()} ({', '.join(f'{n} {kind}' for kind, n in sorted(counts.items()))})"


if __name__ == "__main__":
    main()
