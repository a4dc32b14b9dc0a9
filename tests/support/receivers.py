"""A webhook receiver that a test can make fail."""

import json

from werkzeug import Request, Response

from a2a_flask import read_webhook
from a2a_flask.protocol import fold

TOKEN = "s3cret-token"


class Receiver:
    """A WSGI app. ``answer`` is called for each request, and gives the status."""

    def __init__(self, answer=lambda: 204):
        self.answer = answer
        self.tries = []
        self.accepted = []

    def __call__(self, environ, start_response):
        request = Request(environ)
        delivery = (request.headers, request.get_data())
        self.tries.append(delivery)
        response = self.answer()
        response = Response(status=response) if isinstance(response, int) else response
        if response.status_code < 300:
            self.accepted.append(delivery)
        return response(environ, start_response)

    @property
    def notifications(self):
        return [read_webhook(headers, body, token=TOKEN) for headers, body in self.accepted[:]]

    @property
    def documents(self):
        return [json.loads(body) for _, body in self.accepted[:]]

    @property
    def task(self):
        """The task that the deliveries add up to, repeats dropped."""
        return fold(None, {n.delivery_id: n.event for n in self.notifications}.values())

    def reached(self, state):
        task = self.task
        return task if task and task.state is state else None
