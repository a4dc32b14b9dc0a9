"""Loading the databases that each stored format has left."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import redis

from tests.support.databases import split_redis_url

#: Where the dumps' webhooks point.
DUMPED_RECEIVER = "http://receiver.invalid"


def load_dump(number, url, receiver_url=DUMPED_RECEIVER):
    name = f"format_{number}.jsonl" if url.startswith("redis") else f"format_{number}.sql"
    dump = Path(__file__).with_name(name).read_text("utf-8").replace(DUMPED_RECEIVER, receiver_url)
    if url.startswith("redis"):
        server, prefix = split_redis_url(url)
        with redis.Redis.from_url(server) as client:
            for command, key, *arguments in map(json.loads, dump.splitlines()):
                client.execute_command(command, prefix + key.removeprefix("a2a"), *arguments)
    else:
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            connection.executescript(dump)
