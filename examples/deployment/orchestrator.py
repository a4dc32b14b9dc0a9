"""Passes "skill: request" to an agent whose card lists that skill.

It is given only addresses, as a JSON list in FLASK_AGENT_URLS.
"""

from flask import Flask

from a2a_flask import Agent, Registry, Rejected, delegate

app = Flask(__name__)
app.config.from_prefixed_env()

registry = Registry(app.config["AGENT_URLS"])
agent = Agent("Orchestrator", 'Passes "skill: request" to an agent with that skill.')


@agent.handler
def route(turn):
    skill, _, request = (part.strip() for part in turn.text.partition(":"))
    agents = registry.find(skill=skill)
    if not (agents and request):
        skills = sorted({each.id for other in registry.find() for each in other.card.skills})
        return Rejected(f'Say "skill: request". The skills are: {", ".join(skills)}.')
    return delegate(turn, agents, request)


app.register_blueprint(agent.blueprint)
