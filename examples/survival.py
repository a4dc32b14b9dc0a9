"""A task that survives ``kill -9`` of its whole server, while its client keeps streaming.

Run it:  python -m examples.survival
"""

import os
import time

from flask import Flask

from a2a_flask import Agent, Client, Completed
from examples.launch import Server, run

STEPS = 12

agent = Agent("Long job", "Works through a job, step by step.")


def do_part(number):
    time.sleep(0.4)
    return os.getpid()


@agent.handler(retries=3)
def work(turn):
    workers = set()
    for number in range(1, STEPS + 1):
        # After a crash, a finished step returns its saved result, and its artifact is not resent.
        workers.add(turn.step("part", do_part, number))
        turn.artifact(f"Step {number} of {STEPS}")
    return Completed(f"Finished by {len(workers)} processes.")


app = Flask(__name__)
app.config.from_prefixed_env()
app.register_blueprint(agent.blueprint)


def main():
    with (
        # A short lease, so that the death is noticed in seconds.
        Server("examples.survival:app", A2A_LEASE_SECONDS=3) as server,
        Client(server.url) as client,
        client.stream("Go") as stream,
    ):
        for number, text in enumerate(stream.iter_text(), 1):
            print(text.strip())
            if number == 3:
                print(f"--- kill -9 of gunicorn (pid {server.pid}) and its worker")
                server.kill()
                server.start()
                print(f"--- a new gunicorn (pid {server.pid}) is up, on the same database")
        task = stream.result()
        print(f"{task.state}: {task.status.message.text}")


if __name__ == "__main__":
    run(main)
