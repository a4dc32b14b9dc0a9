"""A task of several turns: the agent asks until it knows enough.

While it waits for an answer, the task is only in the database. Any process can take the next turn.

Serve it:  gunicorn -k gevent -w 2 examples.booking:app
Call it:   a2a-flask chat http://localhost:8000      and say: Oslo
"""

from flask import Flask

from a2a_flask import Agent, AgentSkill, Completed, Part

DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]

agent = Agent(
    "Booking",
    "Books a trip to the city that you name.",
    skills=[AgentSkill(id="book", examples=["Oslo"])],
    output_modes=["text/plain", "application/json"],
)


@agent.handler
def book(turn):
    city = turn.text.strip()
    day = turn.ask("Which day?").text.strip().title()
    while day not in DAYS:
        day = turn.ask("Please name a day of the week.").text.strip().title()
    if turn.ask(f"Book {city} on {day}? (yes or no)").text.strip().lower() != "yes":
        return Completed("Nothing was booked.")
    return [Part(text=f"Booked {city} on {day}."), Part(data={"city": city, "day": day})]


app = Flask(__name__)
app.config.from_prefixed_env()
app.register_blueprint(agent.blueprint)
