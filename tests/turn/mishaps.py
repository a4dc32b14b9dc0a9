"""What befalls a handler in these tests: a crash, an outage, and the retry that follows."""

import threading


def retried(agent, task):
    """The task that ``flask a2a retry`` makes, once it is parked or at rest."""
    result = agent.app.test_cli_runner().invoke(args=["a2a", "retry", task.id])
    assert result.exit_code == 0, result.output
    agent.pass_time(0)
    return agent.client.get_task(result.output.split()[-1].rstrip("."))


class Crash:
    """A place in a handler at which its first run to get there is lost."""

    def __init__(self):
        self._reached = threading.Event()

    def here(self, turn):
        if not self._reached.is_set():
            self._reached.set()
            turn.sleep(60)

    def suffered_by(self, agent):
        """Start a task, and return it once it is parked or at rest after the crash."""
        task = agent.client.send("go", wait=False)
        assert self._reached.wait(30)
        agent.lose_turn()
        agent.pass_time(0)
        return agent.client.get_task(task)


class Interruption:
    """A place in a handler after which it runs again, because of a wait or a crash."""

    def __init__(self, cause):
        self._crash = Crash() if cause == "crash" else None

    def here(self, turn):
        self._crash.here(turn) if self._crash else turn.wait_for("go")

    def suffered_by(self, agent):
        return self._crash.suffered_by(agent) if self._crash else agent.wake(agent.start(), "go")
