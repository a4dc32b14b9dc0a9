"""The scripted agent with authentication and an extended card, for the official SDKs to call."""

from flask import Flask

from a2a_flask import AgentSkill, Bearer

from .scripted import scripted_agent

GUARDED = "tests.support.guarded:create_app()"
TOKEN = "open-sesame"


def guarded_agent():
    agent = scripted_agent("Écho 😀")
    agent.authenticate(Bearer())({TOKEN: "ann"}.get)

    @agent.before_task
    def answer_pings(incoming):
        return "pong" if incoming.text == "ping" else None

    @agent.extended_card
    def with_a_private_skill(card, caller):
        card.skills.append(AgentSkill(id=f"for-{caller}", name="n", description="d", tags=["t"]))
        return card

    return agent


def create_app():
    app = Flask(__name__)
    app.config["A2A_PUSH_ALLOW"] = ["127.0.0.1"]
    app.config.from_prefixed_env()
    app.register_blueprint(guarded_agent().blueprint)
    return app
