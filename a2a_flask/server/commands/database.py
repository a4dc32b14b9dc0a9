"""The commands that migrate and copy the store."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Final

import click

from ...settings import anchored
from ...store import open_store
from ...store.address import Address
from ...store.base import StoreError
from ...store.copying import Copy, CopyError, require_idle
from ..site import current_site
from .group import commands


@commands.command()
def migrate() -> None:
    """Bring the database's schema up to date."""
    click.echo(f"The schema is at version {current_site().runtime.store.migrate()}.")


_PROGRESS_SECONDS: Final = 2


# Click's own complaint about a second URL would repeat it, password and all.
@commands.command(context_settings={"allow_extra_args": True})
@click.argument("url")
@click.option("--overwrite", is_flag=True, help="Drop the tasks at URL that are not true copies.")
def copy(url: str, overwrite: bool) -> None:
    """Copy every task to the database at URL, to move there.

    Stop all workers first. If it is cut short, run it again.
    """
    if click.get_current_context().args:
        raise click.UsageError("Give one URL, the target's. The source is A2A_DATABASE_URL.")
    try:
        address = anchored(Address.parse(url), current_site().app.instance_path)
    except ValueError as error:
        raise click.UsageError(f"The URL {error}.") from None
    site = current_site()
    if "memory" in (address.kind, site.settings.database_url.kind):
        raise click.UsageError("memory:// ends with its process, so it cannot be either side.")
    click.echo(f"From {site.settings.database_url} to {address}", err=True)

    source = site.runtime.store
    with _failing_as("Cannot read the source"):
        require_idle(source, "source")
    with closing(open_store(address, site.settings.lease_seconds)) as target:
        with _failing_as("Cannot open the target"):
            target.migrate()
        with _failing_as("The copy was cut short, and goes on if you run it again"):
            counts = Copy(source, target, _ProgressLines()).run(overwrite=overwrite)
    listed = ", ".join(f"{count:,} {kind}{'s' * (count != 1)}" for kind, count in counts.items())
    click.echo(f"Both stores hold the same: {listed}.")


@contextmanager
def _failing_as(meaning: str) -> Iterator[None]:
    try:
        yield
    except CopyError as error:
        raise click.ClickException(str(error)) from None
    except StoreError as error:
        raise click.ClickException(f"{meaning}: {error}") from None


class _ProgressLines:
    """Shows progress in whole lines, which a job's log keeps as well as a terminal does."""

    def __init__(self) -> None:
        self._last = time.monotonic()

    def __call__(self, stage: str, done: int, total: int) -> None:
        if done == total or time.monotonic() - self._last >= _PROGRESS_SECONDS:
            self._last = time.monotonic()
            click.echo(f"{stage}: {done:,} of {total:,} tasks", err=True)
