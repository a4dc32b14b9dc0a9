import json
import secrets

import pytest
import requests

from a2a_flask.protocol.messages import WAITING
from tests.support import patient
from tests.support.celery_app import CELERY_APP, Broker, CeleryWorker, celery_config
from tests.support.servers import FOR_THREADS, Gunicorn, Process, flask_environment
from tests.support.waiting import eventually


class Deployment:
    """The patient agent's processes: gunicorn and, if the config says so, a Celery worker."""

    def __init__(self, stack, folder, config):
        self.folder, self.config, self._stack = folder, config, stack
        self.on_celery = "CELERY" in config
        self.celery = self.start_celery() if self.on_celery else None

    def start_celery(self):
        return self._stack.enter_context(
            CeleryWorker(self.folder, self.config, len(patient.STYLES))
        )

    def start_web(self, workers=2, **options):
        app = CELERY_APP if self.on_celery else f"{patient.__name__}:create_app()"
        server = Gunicorn(self.folder, self.config, app, workers, **options)
        return self._stack.enter_context(server).ready()

    def script(self, *call):
        """Return the result of one call of ``agent.tasks``, made by a process of its own."""
        log_path = self.folder / f"script-{secrets.token_hex(4)}.out"
        environment = flask_environment(self.config)
        with Process([patient.__name__, *call], log_path, environment, template=FOR_THREADS) as run:
            assert run.wait() == 0, run.log
        result, pid = json.loads(run.log.splitlines()[-1])
        assert not any(f" {pid}\n" in each.read_text() for each in self.folder.glob("*.effects"))
        return result

    def steps(self, task):
        return [name for name, _ in patient.effects(self.folder, task)]


def parked(client, task):
    """Return the task once it waits for its approval."""

    def probe():
        found = client.get_task(task)
        metadata = found.status.message and found.status.message.metadata
        return metadata and metadata[WAITING].get("name") == "approval" and found

    return eventually(probe, what="the task to be parked")


def approve(server, task):
    assert requests.post(f"{server.url}/approve/{task.id}", timeout=30).json() == {"woken": True}


@pytest.fixture(params=["local", "celery"])
def deploy(request, stack, tmp_path, shared_config):
    def begin(**config):
        config = {
            **shared_config,
            "A2A_PUSH_ALLOW": ["127.0.0.1"],
            "A2A_OPEN_TASK_LIST": True,
            **config,
        }
        if request.param == "celery":
            broker = stack.enter_context(Broker(tmp_path)).ready()
            config |= {**celery_config(broker.url), "FACTORY": f"{patient.__name__}:create_app"}
        return Deployment(stack, tmp_path, config)

    yield begin
    # No traceback passes through the library.
    for path in tmp_path.glob("gunicorn-*.log"):
        assert "/a2a_flask/" not in (log := path.read_text(errors="replace")), log
