"""An agent whose skills have steps, waits, forms and files all at once."""

import asyncio
import io
import secrets

from flask import Flask
from marshmallow import Schema, fields

from a2a_flask import Agent, Bearer, InvalidParamsError

#: Enough chunks for a snapshot.
LINES = 40


class Count(Schema):
    n = fields.Integer(required=True)


async def fresh_lines():
    """They differ in every call, as a model's answer does."""
    mark = secrets.token_hex(4)
    for _ in range(LINES):
        await asyncio.sleep(0)
        yield f"{mark}\n"


async def report(turn, request):
    text = await turn.astep("write", fresh_lines)
    yield turn.file(io.BytesIO(text.encode()), name="report.txt")
    approved = turn.wait_for("approval")
    yield {"n": request["n"] + approved + turn.ask("More?", schema=Count)["n"]}


def wait(turn, request):
    return {"n": request["n"] + turn.wait_for("approval")}


def create_app():
    agent = Agent("Office", "Has skills that wait.")
    agent.authenticate(Bearer())(lambda token: token)
    agent.skill(input=Count, output=Count)(report)
    for overlap in ("allow", "queue", "reject", "cancel"):
        agent.skill(id=overlap, input=Count, output=Count, overlap=overlap)(wait)

    @agent.before_message
    def screen(incoming):
        if incoming.data == {"n": 13}:
            raise InvalidParamsError(f"Not for {incoming.skill}")

    app = Flask(__name__)
    app.config.from_prefixed_env()
    app.register_blueprint(agent.blueprint)

    @app.post("/approve/<task_id>")
    def approve(task_id):
        return {"woken": agent.tasks.wake(task_id, "approval", 10)}

    return app
