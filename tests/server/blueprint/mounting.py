"""Putting an agent on an app, and telling its answers from the app's own."""

from tests.support.scripted import scripted_agent

CARD = "/.well-known/agent-card.json"
OLD_CARD = "/.well-known/agent.json"
MESSAGE = {"message": {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "hi"}]}}
SEND = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": MESSAGE}


def mount(app, prefix=None, name="Scripted"):
    app.register_blueprint(scripted_agent(name).blueprint, url_prefix=prefix)
    return app.test_client()


def sent_task(http, path):
    response = http.post(path, json=SEND)
    assert response.status_code == 200
    assert response.json["result"]["task"]["artifacts"][0]["parts"] == [{"text": "hi"}]
    return response.json["result"]["task"]


def addresses(card):
    return [interface["url"] for interface in card.json["supportedInterfaces"][:2]]


def is_json_error(response, status):
    return response.status_code == status and response.is_json and "error" in response.json


def is_the_apps_page(response, status):
    return (response.status_code, response.text) == (status, "<p>Our page")
