"""The agent that the protocol's conformance kit, a2a-tck, expects. See docs/conformance.md.

    gunicorn -k gevent -w 2 -b 127.0.0.1:9999 examples.conformance_agent:app

The kit says what it wants in the start of each message's id. It sends no credentials, so this
agent admits everyone as one caller: keep it on loopback.
"""

from flask import Flask

from a2a_flask import Agent, AgentSkill, AuthRequired, Bearer, InputRequired, Part, Rejected

agent = Agent("Conformance agent", "Behaves as the A2A conformance kit asks.")

FILE = {"filename": "output.txt", "media_type": "text/plain"}
# The first prefix that matches wins.
ANSWERS = {
    "tck-input-required": InputRequired("More input, please"),
    "tck-auth-required": AuthRequired("Log in, please"),
    "tck-reject-task": Rejected("Not this one"),
    "tck-artifact-text": "Generated text content",
    "tck-artifact-file-url": Part(url="https://example.com/output.txt", **FILE),
    "tck-artifact-file": Part(raw=b"Generated file content", **FILE),
    "tck-artifact-data": {"key": "value", "count": 42},
    "tck-stream-": "Streamed content",
}


@agent.authenticate(Bearer(), optional=True)
def everyone(token):
    return "everyone"


@agent.extended_card
def with_one_more_skill(card, caller):
    card.skills.append(
        AgentSkill(id="extra", name="Extra", description="Not on the public card.", tags=["extra"])
    )
    return card


@agent.before_task
def answer_directly(incoming):
    if incoming.message.message_id.startswith("tck-message-response"):
        return "Direct message response"
    return None


@agent.handler
def act(turn):
    wanted = turn.message.message_id
    if wanted.startswith("tck-delayed-complete"):
        turn.sleep(2)
    return next((answer for start, answer in ANSWERS.items() if wanted.startswith(start)), None)


app = Flask(__name__)
# The kit refuses a card that has the fields of protocol 0.3 beside its own.
app.config.update(A2A_VERSIONS=["1.0"], A2A_PUSH_ALLOW=["127.0.0.0/8"])
app.config.from_prefixed_env()
app.register_blueprint(agent.blueprint)
