"""A booking that is undone: unless the trip is confirmed, its hotel and flight are given back.

That happens on a no, a cancel, a quarter of an hour's silence, or a full hotel, as Rome's is. The
server's output shows each booking and its undo.

Serve it:  gunicorn -k gevent -w 2 examples.trip:app
Call it:   a2a-flask chat http://localhost:8000      and say: Oslo
"""

from datetime import timedelta

from flask import Flask

from a2a_flask import Agent, Failed, Rejected, StepFailed, current_turn

agent = Agent("Trips", "Books a flight and a hotel, or neither.")


def reserve(what, city):
    if (what, city) == ("hotel", "Rome"):
        raise LookupError("No room is free.")
    # A real supplier would take the key, and reserve once however often it is sent.
    reference = f"{what} {current_turn().step_key[-6:]}"
    print(f"[supplier] reserved {reference}", flush=True)
    return reference


def release(reference):
    print(f"[supplier] released {reference}", flush=True)


@agent.handler(retries=2)
def book(turn):
    city = turn.text.strip().title()
    flight = turn.step("flight", reserve, "flight", city, undo=release)
    try:
        hotel = turn.step("hotel", reserve, "hotel", city, undo=release)
        answer = turn.ask(f"Confirm the trip to {city}? (yes or no)", timeout=timedelta(minutes=15))
    except StepFailed:
        return Failed(f"No hotel in {city} could be booked.")
    except TimeoutError:
        return Rejected("The trip was not confirmed in time.")
    if answer.text.strip().lower() != "yes":
        return Rejected("The trip is off.")
    return f"Booked {flight} and {hotel}."


app = Flask(__name__)
app.config.from_prefixed_env()
app.register_blueprint(agent.blueprint)
