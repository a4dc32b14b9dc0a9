"""Database servers that a test starts for itself, on loopback, to give them unusual settings."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

import psycopg
import pymysql
import trustme

from tests.support.databases import missing, run_sql
from tests.support.servers import Process
from tests.support.waiting import eventually

#: It vouches for the servers under the name 127.0.0.1, and not under ``localhost``.
AUTHORITY = trustme.CA()
GALERA = Path("/usr/lib/galera/libgalera_smm.so")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def program(name):
    folders = [os.environ["PATH"], "/usr/sbin", *Path("/usr/lib/postgresql").glob("*/bin")]
    path = os.pathsep.join(map(str, folders))
    return shutil.which(name, path=path) or missing(f"{name} is not installed")


@contextmanager
def server_folder(owner=None):
    """A folder with a server's certificate and key in ``tls.pem``."""
    with tempfile.TemporaryDirectory() as name:
        pem = Path(name, "tls.pem")
        AUTHORITY.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
        pem.chmod(0o600)
        if owner:
            for path in (name, pem):
                shutil.chown(path, owner)
        yield Path(name)


@contextmanager
def _running(command, folder, is_ready, **options):
    def started():
        assert server.process.poll() is None, server.log
        with suppress(psycopg.Error, pymysql.Error):
            return is_ready(server)

    with Process(command, folder / "log", cwd=folder, **options) as server:
        eventually(started, 60, f"{command[0]} to start")
        yield


@contextmanager
def galera_node():
    """MariaDB as a cluster of one: with TLS, ids in steps of 3 and packets of 256 KiB."""
    if not GALERA.exists():
        missing("Galera is not installed")
    with server_folder() as folder:
        port, gossip = free_port(), free_port()
        (folder / "data/test").mkdir(parents=True)
        settings = {
            "datadir": folder / "data",
            "socket": folder / "socket",
            "bind-address": "127.0.0.1",
            "port": port,
            "ssl-cert": folder / "tls.pem",
            "ssl-key": folder / "tls.pem",
            "innodb-log-file-size": "4M",
            "max-allowed-packet": "256K",
            "auto-increment-increment": 3,
            "binlog-format": "ROW",
            "wsrep-on": "ON",
            "wsrep-provider": GALERA,
            "wsrep-provider-options": f"gmcast.listen_addr=tcp://127.0.0.1:{gossip};gcache.size=8M",
            "wsrep-cluster-address": "gcomm://",
            "wsrep-node-address": f"127.0.0.1:{gossip}",
            "wsrep-auto-increment-control": "OFF",
        }
        (folder / "data/mysql").mkdir()
        command = [program("mariadbd"), "--no-defaults", "--skip-grant-tables"]
        command += ["--user=root"] * (os.geteuid() == 0)
        command += [f"--{name}={value}" for name, value in settings.items()]
        url = f"mysql://root@127.0.0.1:{port}/test"
        with _running(command, folder, lambda _: run_sql(url, "SHOW TABLES") is not None):
            yield url


@contextmanager
def postgres_with_tls():
    """It takes connections in the clear too."""
    user = "nobody" if os.geteuid() == 0 else None
    with server_folder(user) as folder:
        create = [program("initdb"), "-D", "data", "-U", "postgres", "-A", "trust", "--no-sync"]
        subprocess.run(create, cwd=folder, user=user, check=True, capture_output=True)
        port, pem = free_port(), folder / "tls.pem"
        command = [program("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        command += ["-F", "--ssl=on", f"--ssl-cert-file={pem}", f"--ssl-key-file={pem}"]
        url = f"postgresql://postgres@127.0.0.1:{port}/postgres"
        with _running(command, folder, lambda _: run_sql(url, "SELECT 1"), user=user):
            yield url


@contextmanager
def pgbouncer(url, pool_size=2):
    """In transaction mode, before the database at ``url``. Yields the URL that goes through it."""
    user = "nobody" if os.geteuid() == 0 else None
    with server_folder(user) as folder:
        port, parts = free_port(), urlsplit(url)
        target = f"host={parts.hostname} port={parts.port or 5432} user={parts.username}"
        if parts.password:
            target += f" password={unquote(parts.password)}"
        (folder / "pgbouncer.ini").write_text(
            f"[databases]\n{parts.path[1:]} = {target}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = any\npool_mode = transaction\ndefault_pool_size = {pool_size}\n"
            "server_round_robin = 1\n"
        )
        pooled = f"postgresql://{parts.username}@127.0.0.1:{port}{parts.path}"
        command = [program("pgbouncer"), "pgbouncer.ini"]
        with _running(command, folder, lambda _: run_sql(pooled, "SELECT 1"), user=user):
            yield pooled


@contextmanager
def redis_server(*settings, tls=False):
    with server_folder() as folder:
        port = str(free_port())
        command = [program("redis-server"), "--bind", "127.0.0.1", "--save", ""]
        command += ["--appendonly", "yes", "--appendfsync", "always", *settings]
        if tls:
            command += ["--port", "0", "--tls-port", port, "--tls-auth-clients", "no"]
            command += ["--tls-cert-file", "tls.pem", "--tls-key-file", "tls.pem"]
        else:
            command += ["--port", port]
        with _running(command, folder, lambda server: "Ready to accept" in server.log):
            yield f"{'rediss' if tls else 'redis'}://127.0.0.1:{port}/0"
