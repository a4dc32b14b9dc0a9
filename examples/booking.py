"""A task of several turns: the agent asks until it knows enough.

While it waits for an answer, the task is only in the database. Any process can take the next turn.

Serve it:  gunicorn -k gevent -w 2 examples.booking:app
Call it:   a2a-flask chat http://localhost:8000      and say: Oslo
"""

from flask import Flask

from a2a_flask import Agent, AgentSkill, Completed, InputRequired, Part

DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]

agent = Agent(
    "Booking",
    "Books a trip to the city that you name.",
    skills=[AgentSkill(id="book", examples=["Oslo"])],
    output_modes=["text/plain", "application/json"],
)


@agent.handler
def book(turn):
    trip, said = turn.memory, turn.text.strip()
    if "city" not in trip:
        trip["city"] = said
        return InputRequired("Which day?")
    if "day" not in trip:
        if said.title() not in DAYS:
            return InputRequired("Please name a day of the week.")
        trip["day"] = said.title()
        return InputRequired(f"Book {trip['city']} on {trip['day']}? (yes or no)")
    if said.lower() != "yes":
        return Completed("Nothing was booked.")
    return [Part(text=f"Booked {trip['city']} on {trip['day']}."), Part(data=trip)]


app = Flask(__name__)
app.config.from_prefixed_env()
app.register_blueprint(agent.blueprint)
