"""Starts an echo agent, a math agent and an orchestrator, puts requests to it, and cleans up.

Run it:  python -m examples.deployment ["math: 6 * 7" ...]
"""

import sys

from a2a_flask import Client
from examples.launch import Server, run

REQUESTS = ["math: 2 * (3 + 4)", "echo: Hello from another process", "weather: Oslo"]


def main():
    with (
        Server("examples.echo:app") as echo,
        Server("examples.deployment.calculator:app") as math,
        Server("examples.deployment.orchestrator:app", AGENT_URLS=[echo.url, math.url]) as front,
        Client(front.url) as client,
    ):
        print(f"Echo is at {echo.url}, math at {math.url}, the orchestrator at {front.url}")
        for request in sys.argv[1:] or REQUESTS:
            task = client.send(request)
            print(f"\n> {request}\n{task.state}: {task.text}")


if __name__ == "__main__":
    run(main)
