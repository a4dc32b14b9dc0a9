"""``chat`` names the question that it answers."""

from a2a_flask import Client
from tests.server.operations.test_replies import agent_of, ask_twice
from tests.support.command import Running


def test_a_line_for_a_question_that_was_answered_elsewhere_is_refused(serve, make_app):
    url = serve(make_app(agent_of(ask_twice), A2A_OPEN_TASK_LIST=True))
    with Client(url) as elsewhere, Running("chat", url, on_terminal=True) as chat:
        chat.expect("> ")
        chat.type("go\n")
        chat.expect("Send the newsletter?")
        chat.expect("> ")
        second = elsewhere.send("yes", task=next(elsewhere.list_tasks()))
        chat.type("yes\n")
        chat.expect("is closed")
        assert elsewhere.get_task(second) == second
