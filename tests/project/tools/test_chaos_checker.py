"""The checker can fail: on a store without conditional writes, and on each kind of bad history."""

from contextlib import closing
from copy import deepcopy
from dataclasses import replace

import pytest

from a2a_flask import Client, TaskState
from a2a_flask.log import notes
from a2a_flask.protocol.fold import fold
from a2a_flask.runtime.tasks import Tasks
from a2a_flask.store import open_store
from a2a_flask.store.address import Address
from a2a_flask.store.records import Phase
from a2a_flask.store.sql.store import SqlStore
from a2a_flask.testing import connect, pass_time, shutdown
from tests.support.scripted import counted
from tests.support.waiting import eventually
from tools.chaos.app import create_app
from tools.chaos.checker import check
from tools.chaos.growth import check_growth
from tools.chaos.history import Delivery, History, Job, read_witness, stored_tasks
from tools.chaos.run import AGENT


def read_tasks(url):
    with closing(open_store(Address.parse(url), 30)) as store:
        return stored_tasks(store, AGENT)


def broken_rules(history):
    return {violation.rule for violation in check(history)}


@pytest.mark.parametrize(
    ("conditional", "broken"), [(True, set()), (False, {"cancel", "final", "one writer"})]
)
def test_a_frozen_worker_undoes_a_cancel_only_without_conditional_writes(
    gunicorn, make_app, new_database, tmp_path, conditional, broken
):
    url = new_database()
    server = gunicorn(
        app="tools.chaos.frozen_app:create_app()",
        A2A_DATABASE_URL=url,
        # No heartbeat may be in mid-transaction at the freeze.
        A2A_LEASE_SECONDS=3600,
        CONDITIONAL_WRITES=conditional,
    )
    with Client(server.url) as client, connect(make_app(A2A_DATABASE_URL=url)) as elsewhere:
        task = client.send(str(tmp_path), wait=False)
        (tmp_path / "freeze").touch()
        eventually((tmp_path / "frozen").exists)
        canceled = elsewhere.cancel(task)
        (tmp_path / "thaw").touch()
        # The writer commits in order, so the thawed turn's write is settled before this one.
        client.send(str(tmp_path))
    job = Job(task.context_id, sightings=[[task], [canceled]], cancel_acknowledged=True)
    assert broken_rules(History([job], read_tasks(url), {})) == broken


def forget_steps(monkeypatch):
    def without_steps(stored):
        return {key: each for key, each in read(stored).items() if not key.startswith("step")}

    read = notes.records
    monkeypatch.setattr(notes, "records", without_steps)


def take_every_wake(monkeypatch):
    keep = Tasks._keep_wake
    monkeypatch.setattr(Tasks, "_keep_wake", lambda *arguments: keep(*arguments) or True)


def drop_a_wake(monkeypatch):
    settle = SqlStore.settle
    monkeypatch.setattr(SqlStore, "settle", lambda *given: b"in time" in given[3] or settle(*given))


@pytest.mark.parametrize(
    ("sabotage", "broken"),
    [
        (lambda _: None, set()),
        (forget_steps, {"step once"}),
        (take_every_wake, {"wake once"}),
        (drop_a_wake, {"wake once"}),
    ],
)
def test_a_sabotaged_runtime_breaks_the_rules_of_workflows(
    stack, new_database, tmp_path, monkeypatch, sabotage, broken
):
    sabotage(monkeypatch)
    app = create_app(A2A_DATABASE_URL=(url := new_database()), WITNESS=tmp_path / "witness")
    stack.callback(shutdown, app)
    job, client = Job("context", counted(3), keys=2), stack.enter_context(connect(app))
    task = client.send("flow 3 0", context_id="context", wait=False)
    for name, value in [("race", "in time"), ("go", "one"), ("go", "other")]:
        if app.test_client().post(f"/wake/{task.id}/{name}", json=value).json["woken"]:
            job.wakes.append((name, value))
    pass_time(app, 60)
    assert client.send("Yes", task=task).state is TaskState.COMPLETED
    witnessed = read_witness(tmp_path / "witness")
    assert broken_rules(History([job], read_tasks(url), {}, witnessed)) == broken


@pytest.mark.parametrize(("leak", "found"), [(0, 0), (0.15, 1), (0.25, 2)])
def test_growth_after_the_warm_up_is_a_violation(leak, found):
    sizes = [min(n, 20) + leak * n for n in range(100)]
    assert len(check_growth({"worker": [{"MiB": n, "files": n} for n in sizes]})) == found


class Tampering:
    """A true history of one streamed task, and ways to falsify it."""

    def __init__(self, seen, stored):
        self.seen, self.stored = seen, stored
        self.job = Job("context", counted(3), has_webhook=True, sightings=[seen])
        self.posts = list(map(Delivery, stored.seqs, stored.events))
        self.history = History([self.job], {stored.row.id: stored}, {stored.row.id: self.posts})

    def lose_the_task(self):
        self.history.tasks.clear()

    def make_a_second_task(self):
        row = self.stored.row._replace(id="second")
        self.history.tasks[row.id] = replace(self.stored, row=row)
        self.history.deliveries[row.id] = self.posts

    def take_a_message_twice(self):
        self.job.keys = 0

    def leave_it_working(self):
        for events in (self.seen, self.stored.events, self.stored.seqs, self.posts):
            events.pop()
        self.stored.row = self.stored.row._replace(state=TaskState.WORKING, seq=len(self.posts))

    def skip_an_event(self):
        del self.seen[-3]

    def repeat_an_event(self):
        self.seen.insert(-3, self.seen[-3])

    def swap_two_events(self):
        self.seen[-3], self.seen[-4] = self.seen[-4], self.seen[-3]

    def show_a_task_that_never_was(self):
        self.job.sightings.append([replace(fold(None, self.seen), artifacts=[])])

    def leave_a_hole_in_the_log(self):
        self.stored.seqs[-1] += 1

    def run_it_four_times(self):
        self.stored.row = self.stored.row._replace(attempt=4)

    def run_it_five_times(self):
        self.stored.row = self.stored.row._replace(attempt=5)

    def acknowledge_a_cancel(self):
        self.job.cancel_acknowledged = True

    def expect_another_answer(self):
        self.job.answer = counted(4)

    def fail_a_request(self):
        self.job.errors.append("InternalError")

    def drop_the_last_delivery(self):
        self.posts.pop()

    def drop_a_chunks_delivery(self):
        del self.posts[-3]

    def swap_two_deliveries(self):
        self.posts[-2], self.posts[-1] = self.posts[-1], self.posts[-2]

    def alter_a_repeated_delivery(self):
        self.posts.append(self.posts[0]._replace(event=self.posts[1].event))

    def repeat_an_old_delivery(self):
        self.posts.append(self.posts[1])


@pytest.mark.parametrize(
    ("tamper", "rule"),
    [
        (Tampering.lose_the_task, "exists"),
        (Tampering.make_a_second_task, "one key"),
        (Tampering.take_a_message_twice, "one key"),
        (Tampering.leave_it_working, "at rest"),
        (Tampering.skip_an_event, "stored in order"),
        (Tampering.repeat_an_event, "stored in order"),
        (Tampering.swap_two_events, "stored in order"),
        (Tampering.show_a_task_that_never_was, "stored in order"),
        (Tampering.leave_a_hole_in_the_log, "stored in order"),
        (Tampering.run_it_four_times, None),
        (Tampering.run_it_five_times, "few attempts"),
        (Tampering.acknowledge_a_cancel, "cancel"),
        (Tampering.expect_another_answer, "one writer"),
        (Tampering.fail_a_request, "served"),
        (Tampering.drop_the_last_delivery, "webhook"),
        (Tampering.drop_a_chunks_delivery, "webhook"),
        (Tampering.swap_two_deliveries, "webhook"),
        (Tampering.alter_a_repeated_delivery, "webhook"),
        (Tampering.repeat_an_old_delivery, None),
    ],
)
def test_a_false_history_breaks_just_its_rule(make_app, new_database, tamper, rule):
    with connect(make_app(A2A_DATABASE_URL=(url := new_database()))) as client:
        seen = list(client.stream("count 3", context_id="context"))
    tampering = Tampering(seen, *read_tasks(url).values())
    assert check(tampering.history) == []
    tamper(tampering)
    assert broken_rules(tampering.history) == ({rule} if rule else set())


class FamilyTampering:
    """A true history of a parent that failed after three children, and ways to falsify it."""

    def __init__(self, history):
        self.history, self.witnessed = history, history.witnessed["context"]
        self.parent, self.child, *_ = sorted(history.tasks.values(), key=lambda s: s.row.parent)
        self.undos = self.witnessed["undid", "steps"]

    def start_a_child_twice(self):
        self.history.tasks["twin"] = replace(self.child, row=self.child.row._replace(id="twin"))

    def give_a_run_another_child(self):
        self.witnessed["spawned", "0"].append("other")

    def leave_a_child_open(self):
        self.child.events.pop()
        self.child.seqs.pop()
        self.child.row = self.child.row._replace(
            state=fold(None, self.child.events).state, seq=len(self.child.seqs)
        )
        for place in "012":
            del self.witnessed["heard", place]

    def hear_an_end_twice(self):
        self.witnessed["heard", "3"] = self.witnessed["heard", "0"]

    def hear_another_end_in_a_later_run(self):
        self.witnessed["heard", "0"] += self.witnessed.pop(("heard", "2"))

    def hear_a_false_end(self):
        for end in self.witnessed["heard", "0"]:
            end[2] = "FAILED"

    def skip_an_undo(self):
        del self.undos[1]

    def repeat_an_undo(self):
        self.undos.append(self.undos[-1])

    def repeat_a_committed_undo_after_a_crash(self):
        self.undos.append([self.undos[-1][0] + 1, "next cleanup", *self.undos[0][2:]])

    def repeat_the_undo_in_flight_after_a_crash(self):
        self.undos.append([self.undos[-1][0] + 1, "next cleanup", *self.undos[-1][2:]])

    def undo_with_another_result(self):
        self.undos[0][3] += 1

    def swap_two_undos(self):
        self.undos[0][0], self.undos[1][0] = self.undos[1][0], self.undos[0][0]

    def leave_the_cleanup_owed(self):
        self.parent.row = self.parent.row._replace(phase=Phase.OWING)


@pytest.fixture
def family_history(stack, new_database, tmp_path):
    def play(ending):
        app = create_app(A2A_DATABASE_URL=(url := new_database()), WITNESS=tmp_path / ending)
        stack.callback(shutdown, app)
        with connect(app) as client:
            client.send(f"family 3 0 wait_any {ending}", context_id="context", wait=False)
        pass_time(app, 0)
        witnessed = read_witness(tmp_path / ending)
        history = History([Job("context", counted(3))], read_tasks(url), {}, witnessed)
        assert check(history) == []
        return history

    return play


def test_a_false_history_of_a_family_breaks_just_its_rule(family_history):
    true = family_history("fails")
    for tamper, rule in [
        (FamilyTampering.start_a_child_twice, "child once"),
        (FamilyTampering.give_a_run_another_child, "child once"),
        (FamilyTampering.leave_a_child_open, "no orphan"),
        (FamilyTampering.hear_an_end_twice, "end once"),
        (FamilyTampering.hear_another_end_in_a_later_run, "end once"),
        (FamilyTampering.hear_a_false_end, "end once"),
        (FamilyTampering.skip_an_undo, "undo once"),
        (FamilyTampering.repeat_an_undo, "undo once"),
        (FamilyTampering.repeat_a_committed_undo_after_a_crash, "undo once"),
        (FamilyTampering.repeat_the_undo_in_flight_after_a_crash, None),
        (FamilyTampering.undo_with_another_result, "undo once"),
        (FamilyTampering.swap_two_undos, "last first"),
        (FamilyTampering.leave_the_cleanup_owed, "undo once"),
    ]:
        tamper(FamilyTampering(history := deepcopy(true)))
        assert broken_rules(history) == ({rule} if rule else set()), tamper.__name__


def test_a_completed_parent_has_heard_of_every_end_and_undone_nothing(family_history):
    history = family_history("completes")
    witnessed = history.witnessed["context"]
    del witnessed["heard", "2"]
    witnessed["undid", "steps"] = [[0, "cleanup", "book 3", witnessed["returned", "book 3"][0]]]
    assert broken_rules(history) == {"end once", "undo once"}
