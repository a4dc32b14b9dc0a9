import os

import pydantic_ai as ai
from flask import Flask

from a2a_flask import Agent

agent = Agent("Assistant", "Answers questions.")


@agent.handler
def answer(turn):
    llm = ai.Agent(f"openai-chat:{os.environ['OPENAI_MODEL']}")
    return llm.run_sync(turn.text).output


app = Flask(__name__)
app.config.from_prefixed_env()
app.register_blueprint(agent.blueprint)
