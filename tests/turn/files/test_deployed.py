"""Files under gunicorn and Celery, in a folder and in S3, which moto stands in for."""

import hashlib
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from a2a_flask import Client, TaskState
from tests.support.celery_app import CELERY_APP, Broker, CeleryWorker, celery_config
from tests.support.servers import Process
from tests.support.waiting import eventually
from tests.turn.files.agent import FILING, content, parts_of, stored

#: More than two of the blocks in which S3 is written, and three of those in which it is read.
LARGE = 13 * 1024 * 1024 + 7


@pytest.fixture(scope="module")
def moto(tmp_path_factory):
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", "0"]
    with Process(command, tmp_path_factory.mktemp("moto") / "moto.log") as server:
        yield eventually(lambda: re.search(r"http://127\.0\.0\.1:\d+", server.log), 90)[0]


@pytest.fixture
def bucket(moto, monkeypatch, tmp_path):
    """A new bucket. The processes that the test starts know of no other AWS than moto."""
    for name, value in {
        "ENDPOINT_URL": moto,
        "ENDPOINT_URL_S3": moto,
        "ACCESS_KEY_ID": "test",
        "SECRET_ACCESS_KEY": "test",
        "DEFAULT_REGION": "us-east-1",
        "EC2_METADATA_DISABLED": "true",
        "CONFIG_FILE": str(tmp_path / "none"),
    }.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    name = re.sub("[^a-z0-9]", "", tmp_path.name)
    requests.put(f"{moto}/{name}").raise_for_status()
    return name


def objects(moto, bucket):
    return re.findall("<Key>(.*?)</Key>", requests.get(f"{moto}/{bucket}").text)


def exercise(url, folder, *commands):
    """Have all of them make a file at once, and download each."""

    def fetch(command):
        with Client(f"{url}/filing") as client:
            task = client.send(command)
            assert task.state is TaskState.COMPLETED, task.text
            (part,) = parts_of(task)
            assert client.download(part, folder).read_bytes() == content(int(command.split()[1]))
            return part

    with ThreadPoolExecutor(len(commands)) as pool:
        return list(pool.map(fetch, commands))


@pytest.mark.parametrize("worker_class", ["gevent", "gthread"])
def test_s3_from_plain_and_async_handlers(gunicorn, moto, bucket, tmp_path, worker_class):
    server = gunicorn(
        app=FILING,
        worker_class=worker_class,
        arguments=["--threads", "8"] if worker_class == "gthread" else [],
        A2A_FILES_URL=f"s3://{bucket}/files/",
    )

    commands = [f"make {LARGE}", "make 0", "await 5000", "await 7", "run 11", "run 12"]
    large, *_ = exercise(server.url, tmp_path, *commands)

    middle = requests.get(large.url, headers={"Range": "bytes=4000000-9000000"})
    assert middle.content == content(LARGE)[4_000_000:9_000_001]
    assert requests.get(f"{large.url[:-32]}{'0' * 32}").status_code == 404
    assert [key.split("/")[0] for key in objects(moto, bucket)] == ["files"] * 2 * len(commands)
    assert "Traceback" not in server.log


@pytest.mark.slow
def test_a_celery_worker_writes_to_s3_and_retention_deletes(
    gunicorn, moto, bucket, stack, tmp_path
):
    broker = stack.enter_context(Broker(tmp_path)).ready()
    config = {
        "A2A_DATABASE_URL": f"sqlite:///{tmp_path}/a2a.db",
        "A2A_FILES_URL": f"s3://{bucket}",
        "FACTORY": FILING.removesuffix("()"),
        **celery_config(broker.url),
    }
    stack.enter_context(CeleryWorker(tmp_path, config, concurrency=1))
    server = gunicorn(app=CELERY_APP, **config)
    exercise(server.url, tmp_path, "make 1000", "await 2000")
    assert len(objects(moto, bucket)) == 4

    gunicorn(app=CELERY_APP, A2A_RETENTION_DAYS=1e-9, A2A_LEASE_SECONDS=1, **config)
    eventually(lambda: objects(moto, bucket) == [], 60)


@pytest.mark.slow
def test_purge_keeps_a_task_whose_files_s3_will_not_delete(gunicorn, moto, bucket, tmp_path):
    config = {"A2A_DATABASE_URL": f"sqlite:///{tmp_path}/a2a.db", "A2A_FILES_URL": f"s3://{bucket}"}
    exercise(gunicorn(app=FILING, **config).url, tmp_path, "make 10")
    denial = {"Effect": "Deny", "Principal": "*", "Action": "s3:DeleteObject", "Resource": "*"}
    policy = f"{moto}/{bucket}?policy"
    requests.put(policy, json={"Version": "2012-10-17", "Statement": [denial]}).raise_for_status()

    def purge():
        command = [sys.executable, "-m", "flask", "-A", FILING, "a2a", "purge", "--days=0", "--yes"]
        env = os.environ | {f"FLASK_{name}": value for name, value in config.items()}
        return subprocess.run(command, env=env, capture_output=True, text=True, check=False)

    refused = purge()
    assert (refused.returncode, refused.stdout, len(objects(moto, bucket))) == (1, "", 2)
    assert "A2A_FILES_URL failed: PermissionError" in refused.stderr
    assert "Traceback" not in refused.stderr

    requests.delete(policy).raise_for_status()
    assert (purge().stdout, objects(moto, bucket)) == ("Deleted 1 task.\n", [])


def test_s3_is_sent_blocks_of_one_size_as_cloudflare_r2_demands(moto, bucket):
    program = (
        "from a2a_flask.turn.file_store import FileStore\n"
        "pieces = (bytes(mib * 2**20) for mib in (7, 8, 1))\n"
        f"FileStore('s3://{bucket}').put('task', pieces, '', '', 0)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
    # Such an ETag is the digest of the blocks' digests.
    digests = b"".join(hashlib.md5(bytes(mib * 2**20)).digest() for mib in (6, 6, 4))
    assert f"{hashlib.md5(digests).hexdigest()}-3" in requests.get(f"{moto}/{bucket}").text


def test_a_folder_is_shared_by_gevent_workers(gunicorn, tmp_path):
    server = gunicorn(app=FILING, workers=2, A2A_FILES_URL=str(tmp_path / "files"))
    exercise(server.url, tmp_path, f"make {LARGE}", "await 5000", "run 11")
    assert len(stored(tmp_path / "files")) == 3
    assert "Traceback" not in server.log
