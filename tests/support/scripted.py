"""An agent that does what its message says, for tests in this process and in others."""

import os
from pathlib import Path

from flask import Flask

from a2a_flask import Agent, AuthRequired, Failed, InputRequired, Rejected


def act(turn):
    """The first word is the command; anything else is echoed."""
    if turn.memory.get("asked") and turn.text != "ask":
        return f"answered {turn.text}"
    command, *arguments = turn.text.split() or [""]
    match command:
        case "ask":
            turn.memory["asked"] = True
            return InputRequired("Which day?")
        case "auth":
            turn.memory["asked"] = True
            return AuthRequired("Log in first")
        case "fail":
            return Failed("No luck")
        case "reject":
            return Rejected("Not for me")
        case "raise":
            raise RuntimeError("hunter2")
        case "count":  # count CHUNKS [SECONDS BETWEEN]
            return count(turn, int(arguments[0]), float(arguments[1]) if arguments[1:] else 0)
        case "sleep":  # sleep SECONDS; the progress note is the process's id
            turn.progress(str(os.getpid()))
            turn.sleep(float(arguments[0]))
            return f"slept, attempt {turn.attempt}"
        case "spawn":  # spawn CHILDREN FILE; it then waits, and its undo writes the file
            children = [turn.spawn(f"child {n}") for n in range(int(arguments[0]))]
            said = ", ".join(task.text for task in turn.join(children))
            turn.step("keep", lambda: said, undo=Path(arguments[1]).write_text)
            return turn.ask(said).text
    return turn.message.parts


def count(turn, chunks, pause):
    turn.progress(str(os.getpid()))
    for number in range(chunks):
        yield f"{number} "
        if pause:
            turn.sleep(pause)


def counted(chunks):
    return "".join(f"{number} " for number in range(chunks))


def scripted_agent(name="Scripted", retries=0, **options):
    agent = Agent(name, "Does as it is told.", **options)
    agent.handler(retries=retries)(act)
    return agent


def create_app():
    """For a server process. ``FLASK_A2A_*`` and ``FLASK_RETRIES`` configure it."""
    app = Flask(__name__)
    app.config.from_prefixed_env()
    app.register_blueprint(scripted_agent(retries=app.config.get("RETRIES", 0)).blueprint)
    app.add_url_rule("/pid", "pid", lambda: str(os.getpid()))
    return app
