"""``flask a2a``: administration, for every caller's tasks. These commands claim no work."""

# Each module adds its command to the group.
from typing import Any

import click

from ..site import current_site
from . import database, show, tasks
from .group import agent_ids, commands

__all__ = ["commands", "database", "show", "tasks"]


_file = click.File("rb")


@commands.command()
@click.option("--bind", default="127.0.0.1:50051", show_default=True, help="Where to listen.")
@click.option("--agent", help="The id of the agent to serve; by default the first.")
@click.option("--tls-cert", type=_file, help="The server's certificate chain, in PEM.")
@click.option("--tls-key", type=_file, help="Its private key, in PEM.")
@click.option("--tls-client-ca", type=_file, help="Require client certificates of this CA.")
def grpc(bind: str, agent: str | None, tls_cert: Any, tls_key: Any, tls_client_ca: Any) -> None:
    """Serve an agent over gRPC until TERM or Ctrl-C."""
    if bool(tls_cert) != bool(tls_key) or (tls_client_ca and not tls_cert):
        raise click.UsageError("TLS needs both --tls-cert and --tls-key.")
    from ..bindings.grpc import Tls, serve

    mount = next(m for m in current_site().mounts if m.agent.id == agent_ids(agent)[0])
    tls = None
    if tls_cert:
        tls = Tls(tls_cert.read(), tls_key.read(), tls_client_ca and tls_client_ca.read())
    serve(mount, bind, tls)
