"""Blocking sends a second of this checkout, beside those of another version of a2a_flask."""

import shutil
import signal
import subprocess
from functools import partial
from pathlib import Path
from statistics import median

import click
import requests

from tests.support.servers import ROOT

from . import report
from .figures import compare, take_turns
from .load import SENDS, replies_per_second
from .rig import FULL, NAMES, Rig, Unavailable
from .wire import expect


@click.command(context_settings={"show_default": True})
@click.argument("other")
@click.option("--store", type=click.Choice(NAMES), default="sqlite")
@click.option("--rounds", type=click.IntRange(1), default=10)
@click.option("--seconds", type=click.IntRange(1), default=2, help="Of load, a side and round.")
@click.option("--connections", type=click.IntRange(1), default=32)
def main(other, store, rounds, seconds, connections):
    """Compare this checkout with OTHER, which is a checkout's folder or a git revision."""
    # The servers have sessions of their own, so only unwinding stops them.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with Rig(FULL) as rig:
            folders = _copy(ROOT, rig.folder / "this"), _copy(other, rig.folder / "other")
            servers = [_serve(rig, folder, store) for folder in folders]
            measures = [partial(_measure, server, connections, seconds) for server in servers]
            take_turns(1, *measures)  # to warm them up
            this, that = take_turns(rounds, *measures)
    except Unavailable as reason:
        raise click.ClickException(str(reason)) from None

    (our_rates, our_costs), (rates, costs) = (zip(*side, strict=True) for side in (this, that))
    for figure in (
        compare(f"Blocking SendMessage on {NAMES[store]}", "/s", our_rates, other, rates),
        compare("The worker's CPU time for a send", "µs", our_costs, other, costs),
    ):
        click.echo(report.table_line(figure.cells[:4]))
    ratios = [ours / theirs for ours, theirs in zip(our_rates, rates, strict=True)]
    click.echo(f"Rounds: {min(ratios):.2f} to {max(ratios):.2f}, median {median(ratios):.2f}")


def _copy(source, folder):
    """Only the package is taken, so that both sides run this checkout's agent."""
    if (package := Path(source, "a2a_flask")).is_dir():
        shutil.copytree(package, folder / "a2a_flask")
        return folder
    archive = folder.with_suffix(".zip")
    if subprocess.call(["git", "archive", "-o", archive, source, "a2a_flask"], cwd=ROOT):
        raise click.BadParameter("is neither a checkout nor a git revision", param_hint="OTHER")
    shutil.unpack_archive(archive, folder)
    return folder


def _serve(rig, folder, store):
    server = rig.ours(rig.database(store), arguments=["--pythonpath", str(folder)])
    loaded = requests.get(f"{server.url}/package", timeout=60).text
    expect(loaded, str(folder / "a2a_flask"), "the package that the server runs")
    return server


def _measure(server, connections, seconds):
    """Sends a second, and microseconds of CPU time for each."""
    before = server.cpu_seconds()
    rate = replies_per_second(server.url, SENDS, connections, seconds)
    server.settle()
    return rate, (server.cpu_seconds() - before) / (rate * seconds) * 1e6


if __name__ == "__main__":
    main()
