"""Prints how many workflows of ten steps DBOS runs in a second, called with no HTTP between.

Its arguments are an SQLite file, a number of threads, and the seconds to run for.
"""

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


def run_until(deadline):
    done = 0
    while time.perf_counter() < deadline:
        assert ten() == 10
        done += 1
    return done


def main(path, threads, seconds):
    # The mode is kept in the file, so DBOS's connections have it too.
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
    config = {"name": "bench", "system_database_url": f"sqlite:///{path}", "log_level": "ERROR"}
    DBOS(config={**config, "enable_otlp": False})
    DBOS.launch()
    run_until(time.perf_counter() + 0.3)
    started = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        done = sum(pool.map(run_until, [started + seconds] * threads))
    print(done / (time.perf_counter() - started))
    DBOS.destroy()


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
