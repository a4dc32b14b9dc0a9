"""A store full of tasks, copied inside the database from one that the agent really ran.

Tasks are made in batches of a thousand. A task's batch gives the start of its id and its time;
its slot in the batch gives the rest of its id and its caller.
"""

import json
from contextlib import closing
from dataclasses import dataclass

from msgspec.structs import replace

from a2a_flask.log.entries import entry_for
from a2a_flask.log.snapshots import read_task
from a2a_flask.store import open_store
from a2a_flask.store.address import Address
from a2a_flask.store.records import Change, Phase
from tests.support.databases import raw_connection

from .wire import Line

SLOTS = 1000
TEXT = "stored"

# How each database joins two texts, and replaces text in a blob.
_JOINED = {"sqlite": "{} || {}", "mysql": "CONCAT({}, {})", "postgresql": "{} || {}"}
_REPLACED = {
    "sqlite": "CAST(REPLACE(CAST(body AS TEXT), {}, {}) AS BLOB)",
    "mysql": "REPLACE(body, {}, {})",
    "postgresql": "convert_to(REPLACE(convert_from(body, 'UTF8'), {}, {}), 'UTF8')",
}
_ANALYZE = {"mysql": "ANALYZE TABLE a2a_tasks, a2a_events", "postgresql": "VACUUM ANALYZE"}
_MARKS = {"sqlite": "?", "mysql": "%s", "postgresql": "%s"}


@dataclass(frozen=True)
class Population:
    batches: int
    callers: int

    @property
    def tasks(self):
        return self.batches * SLOTS

    def caller(self, slot):
        return f"caller-{slot % self.callers}"

    def id_start(self, batch):
        return f"{batch * (16**8 // self.batches):08x}"

    def task_id(self, batch, slot):
        return f"{self.id_start(batch)}-{slot:04x}-4000-8000-000000000000"

    def newest_ids(self, caller_number, count):
        """The start of a caller's listing."""
        slots = range(caller_number, SLOTS, self.callers)[::-1]
        places = ((batch, slot) for batch in reversed(range(self.batches)) for slot in slots)
        return [self.task_id(*next(places)) for _ in range(count)]


def fill(url, server, population):
    with Line(server) as line:
        task_id = line.echo(TEXT, "template")["id"]
    with closing(open_store(Address.parse(url), 30)) as store:
        # Compacted, as every task is once it has been over for A2A_RESUME_SECONDS.
        row = store.task(task_id)
        snapshot = entry_for(read_task(store, row), row.seq + 1)
        template = row._replace(phase=Phase.COMPACTED, seq=snapshot.seq)
        store.commit([Change(template, row.fence, row.seq, [snapshot], compacts=True)])
        slots = [
            template._replace(
                id=population.task_id(0, slot),
                scope=replace(row.scope, caller=population.caller(slot)),
            )
            for slot in range(SLOTS)
        ]
        if url.startswith("redis"):
            _copy_in_redis(store, population, template, snapshot, slots)
        else:
            _copy_in_sql(url, population, template, slots)
        store.delete([task_id])


def _copy_in_sql(url, population, template, slots):
    dialect = url.partition(":")[0]
    with closing(raw_connection(url)) as connection:
        cursor = connection.cursor()
        columns = _make_patterns(cursor, _MARKS[dialect], template, slots)
        cursor.execute("BEGIN")
        for batch in range(population.batches):
            task_id = _JOINED[dialect].format(f"'{population.id_start(batch)}'", "slot.id")
            changed = {
                **{name: f"slot.{name}" for name in ("caller", "scope_key", "context_key")},
                "id": task_id,
                "task_id": task_id,
                "updated": f"pattern.updated - {population.batches - batch}",
                "body": _REPLACED[dialect].format(f"'{template.id}'", task_id),
            }
            for table, names in columns.items():
                values = ", ".join(changed.get(name, f"pattern.{name}") for name in names)
                cursor.execute(
                    f"INSERT INTO a2a_{table} ({', '.join(names)}) SELECT {values} "
                    f"FROM bench_slots slot, bench_{table} pattern ORDER BY slot.id"
                )
            # Often enough that the server's heartbeat gets SQLite's lock.
            if batch % 20 == 19:
                cursor.execute("COMMIT")
                cursor.execute("BEGIN")
        cursor.execute(
            f"INSERT INTO a2a_tallies SELECT scope_key, 0, COUNT(*) * {population.batches} "
            "FROM bench_slots GROUP BY scope_key"
        )
        cursor.execute("COMMIT")
        cursor.execute(_ANALYZE.get(dialect, "PRAGMA wal_checkpoint(TRUNCATE)"))


def _make_patterns(cursor, mark, template, slots):
    """Tables of the slots and of the template's rows. Returns the names of the latter's columns."""
    cursor.execute(
        "CREATE TABLE bench_slots AS SELECT id, caller, scope_key, context_key "
        "FROM a2a_tasks WHERE 1 = 0"
    )
    cursor.execute("BEGIN")
    cursor.executemany(
        f"INSERT INTO bench_slots VALUES ({', '.join([mark] * 4)})",
        [(slot.id[8:], slot.scope.caller.encode(), *slot.listed_under) for slot in slots],
    )
    cursor.execute("COMMIT")
    columns = {}
    for table, key in (("tasks", "id"), ("events", "task_id")):
        rows = f"SELECT * FROM a2a_{table} WHERE {key} = '{template.id}'"
        cursor.execute(f"CREATE TABLE bench_{table} AS {rows}")
        cursor.execute(rows)
        columns[table] = [column[0] for column in cursor.description]
        cursor.fetchall()
    return columns


def _copy_in_redis(store, population, template, snapshot, slots):
    """The store's own commit script, called in a loop on the server."""
    from a2a_flask.store.redis import encoding, scripts

    prefix, patterns = store._prefix, []
    for slot in slots:
        row = slot._replace(id=f"@{slot.id[8:]}")
        entry = snapshot._replace(body=snapshot.body.replace(template.id.encode(), row.id.encode()))
        names, (header, body) = encoding.commit_call(Change(row, None, 0, [entry]))
        arguments = [prefix, header.replace(str(template.updated), "~"), body.decode()]
        patterns.append([[prefix + name for name in names], arguments])
    commit = scripts.COMMIT.partition("\n")[2]
    script = f"""
        local function commit(KEYS, ARGV) {commit} end
        local marks = {{['@'] = ARGV[1], ['~'] = ARGV[2]}}
        for _, pattern in ipairs(cjson.decode(ARGV[3])) do
          local keys, arguments = unpack(pattern)
          for index, key in ipairs(keys) do keys[index] = key:gsub('@', marks) end
          arguments[2] = arguments[2]:gsub('[@~]', marks)
          arguments[3] = arguments[3]:gsub('@', marks)
          commit(keys, arguments)
        end
    """
    with store._database.use() as client:
        copy, patterns = client.register_script(script), json.dumps(patterns)
        for batch in range(population.batches):
            updated = template.updated - population.batches + batch
            copy(args=[population.id_start(batch), updated, patterns])
