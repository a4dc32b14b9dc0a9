"""Research that fans out: a child task reads each page of this project's manual.

While they read, their parent is only in the database. Any process can take a child, and one that
fails costs only its own page.

Serve it:  gunicorn -k gevent -w 2 examples.research:app
Call it:   a2a-flask chat http://localhost:8000      and say: webhook
"""

from datetime import timedelta
from pathlib import Path

from flask import Flask

from a2a_flask import Agent, Rejected, TaskState

LIBRARY = Path(__file__).parents[1] / "docs"

agent = Agent("Research", "Finds the pages of the manual that say the most about a topic.")


def list_pages():
    return sorted(path.name for path in LIBRARY.glob("*.md"))


@agent.handler(retries=2)
def research(turn):
    topic = turn.text.strip()
    if not topic:
        return Rejected("Name a topic.")
    # In a step, so that every run starts the same children even if a page is added meanwhile.
    pages = turn.step("list", list_pages)
    children = [turn.spawn({"page": page, "topic": topic}, skill="read") for page in pages]
    found, unread = {}, []
    for page, task in zip(pages, turn.join(children, timeout=timedelta(hours=1)), strict=True):
        if task.state is not TaskState.COMPLETED:
            unread.append(f"{page} could not be read.")
        elif task.data["lines"]:
            found[page] = task.data["lines"]
    best = sorted(found, key=lambda page: -len(found[page]))[:3]
    quotes = [f"{page}: {found[page][0]}" for page in best]
    return "\n".join([f"{len(found)} of {len(pages)} pages mention {topic}.", *quotes, *unread])


# It is not public, so no caller can name a file for it to read.
@agent.skill(public=False, retries=2)
def read(turn):
    lines = (LIBRARY / turn.data["page"]).read_text("utf-8").splitlines()
    return {"lines": [line for line in lines if turn.data["topic"].casefold() in line.casefold()]}


app = Flask(__name__)
app.config.from_prefixed_env()
app.register_blueprint(agent.blueprint)
