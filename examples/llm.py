"""A chat agent that streams from any model behind an OpenAI-style API.

Install:   pip install openai
Set OPENAI_MODEL and OPENAI_API_KEY, and OPENAI_BASE_URL for another provider or a local model.
Serve it:  gunicorn -k gevent examples.llm:app
Call it:   a2a-flask chat http://localhost:8000
"""

import os

from flask import Flask
from openai import OpenAI

from a2a_flask import Agent, Role

MODEL = os.environ["OPENAI_MODEL"]
ROLES = {Role.USER: "user", Role.AGENT: "assistant"}

llm = OpenAI()
agent = Agent("Assistant", "Answers questions, and remembers the conversation.")


@agent.handler
def answer(turn):
    messages = [{"role": "system", "content": "Answer briefly."}]
    for message in [*turn.conversation(limit=20), turn.message]:
        messages.append({"role": ROLES[message.role], "content": message.text})
    # A cancel is raised at the yield. Leaving the block then hangs up on the model.
    with llm.chat.completions.create(model=MODEL, messages=messages, stream=True) as chunks:
        for chunk in chunks:
            if chunk.choices:
                yield chunk.choices[0].delta.content


app = Flask(__name__)
app.config.from_prefixed_env()
app.register_blueprint(agent.blueprint)
