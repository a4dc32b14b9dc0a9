from tools.benchmark.fill import TEXT, Population, fill
from tools.benchmark.wire import Line, answer_of


def test_the_tasks_of_a_filled_store_are_served_like_real_ones(gunicorn, shared_database):
    app = "tools.benchmark.flask_agent:create_app()"
    server = gunicorn(app=app, A2A_DATABASE_URL=shared_database, CALLERS=True)
    population = Population(batches=2, callers=100)

    fill(shared_database, server, population)

    with Line(server) as line:
        task = line.call("GetTask", {"id": population.task_id(1, 7)}, population.caller(7))
        page = line.call("ListTasks", {}, population.caller(7))
    assert answer_of(task) == [{"text": TEXT}]
    assert [each["id"] for each in page["tasks"]] == population.newest_ids(7, 20)
    assert page["totalSize"] == 20
