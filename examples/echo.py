"""The smallest agent: it streams your words back.

Serve it:  gunicorn -k gevent examples.echo:app
Call it:   a2a-flask send http://localhost:8000 "Hello there"
"""

import re

from flask import Flask

from a2a_flask import Agent

agent = Agent("Echo", "Repeats what you say, a word at a time.")


@agent.handler
def echo(turn):
    for word in re.split(r"(?<=\s)(?=\S)", turn.text):
        turn.sleep(0.05)
        yield word


app = Flask(__name__)
app.config.from_prefixed_env()
app.register_blueprint(agent.blueprint)
