"""Prints how fast DBOS works, called with no HTTP between. Its arguments are an SQLite file, and:

``steps THREADS SECONDS``, for workflows of ten steps in a second; or
``children COUNT THREADS POLL_SECONDS``, for one workflow's queued children in a second.
"""

import json
import sqlite3
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from dbos import DBOS


@DBOS.step()
def add(before):
    return before + 1


@DBOS.workflow()
def ten():
    total = 0
    for _ in range(10):
        total = add(total)
    return total


@DBOS.workflow()
def child(number):
    return number


@DBOS.workflow()
def parent(count, poll_seconds):
    handles = [DBOS.enqueue_workflow("children", child, number) for number in range(count)]
    return sum(handle.get_result(polling_interval_sec=poll_seconds) for handle in handles)


def run_until(deadline):
    done = 0
    while time.perf_counter() < deadline:
        assert ten() == 10
        done += 1
    return done


def steps(threads, seconds):
    run_until(time.perf_counter() + 0.3)
    started = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        done = sum(pool.map(run_until, [started + seconds] * threads))
    return done / (time.perf_counter() - started)


def children(count, threads, poll_seconds):
    DBOS.register_queue("children", worker_concurrency=threads, polling_interval_sec=poll_seconds)
    parent(10, poll_seconds)  # it also waits until DBOS has noticed the queue
    started = time.perf_counter()
    assert parent(count, poll_seconds) == sum(range(count))
    return count / (time.perf_counter() - started)


def main(path, work, *arguments):
    # The mode is kept in the file, so DBOS's connections have it too.
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
    config = {"name": "bench", "system_database_url": f"sqlite:///{path}", "log_level": "ERROR"}
    DBOS(config={**config, "enable_otlp": False})
    DBOS.launch()
    print({"steps": steps, "children": children}[work](*map(json.loads, arguments)))
    DBOS.destroy()


if __name__ == "__main__":
    main(*sys.argv[1:])
