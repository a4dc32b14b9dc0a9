"""A task that survives ``kill -9`` of its whole server, while its client keeps streaming.

Run it:  python -m examples.survival
"""

from flask import Flask

from a2a_flask import Agent, Client, Completed
from examples.launch import Server, run

STEPS = 12

agent = Agent("Long job", "Works through a job, step by step.")


@agent.handler(retries=3)
def work(turn):
    # A retry starts with the memory and the artifacts of the last checkpoint.
    for step in range(turn.memory.get("done", 0) + 1, STEPS + 1):
        turn.sleep(0.4)
        turn.artifact(f"Step {step} of {STEPS}")
        turn.memory["done"] = step
        turn.checkpoint()
    return Completed(f"Finished on attempt {turn.attempt}.")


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
