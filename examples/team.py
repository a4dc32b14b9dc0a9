"""Five agents in one process. A planner asks two airlines at once, then delegates the booking.

The first booking desk is closed, so the work falls back to the second, whose questions reach the
planner's caller. The planner knows the others only by URL: any of them could move out.

Serve it:  gunicorn -k gevent "examples.team:create_app()"
Call it:   a2a-flask chat http://localhost:8000      and say: Oslo
On another address, set FLASK_A2A_PUBLIC_URL.
"""

from flask import Flask, current_app

from a2a_flask import Agent, AgentSkill, Failed, Registry, Rejected, delegate
from a2a_flask.protocol import UnavailableError
from examples import booking


def airline(name, fares):
    skill = AgentSkill(id="fare", output_modes=["application/json"])
    agent = Agent(name, "Quotes the fare to a city.", skills=[skill])

    @agent.handler
    def quote(turn):
        fare = fares.get(turn.text.strip().title())
        return {"euros": fare} if fare else Rejected("We do not fly there.")

    return agent


closed_desk = Agent("Night desk", "Books trips, when it is open.", skills=[AgentSkill(id="book")])


@closed_desk.before_task
def refuse(incoming):
    # With a time to come back, callers can be sure that the work was not started.
    raise UnavailableError("The desk is closed.", retry_after=3600)


planner = Agent("Planner", "Finds the lowest fare to a city, and books the trip.")


@planner.handler
def plan(turn):
    team = current_app.extensions["team"]
    if "fare" not in turn.memory:
        fares = [
            (answer.result.data["euros"], answer.agent.card.name)
            for answer in team.ask_all(turn.text, skill="fare", timeout=30)
            if answer.completed
        ]
        if not fares:
            return Failed("No airline has quoted a fare.")
        turn.memory["fare"], name = min(fares)
        turn.progress(f"{name} is the cheapest, at {turn.memory['fare']} euros.")
    return delegate(turn, team.find(skill="book"))


MEMBERS = {
    "/red": airline("Red Air", {"Oslo": 120, "Rome": 90}),
    "/blue": airline("Blue Air", {"Oslo": 95}),
    "/night-desk": closed_desk,
    "/day-desk": booking.agent,
}


def create_app():
    app = Flask(__name__)
    app.config.from_prefixed_env()
    app.register_blueprint(planner.blueprint)
    for prefix, agent in MEMBERS.items():
        app.register_blueprint(agent.blueprint, url_prefix=prefix)
    url = app.config.get("A2A_PUBLIC_URL", "http://localhost:8000").rstrip("/")
    app.extensions["team"] = Registry(url + prefix for prefix in MEMBERS)
    return app
