import json

from tests.support.command import run


def test_the_commands_of_its_docstring_work(gunicorn):
    url = gunicorn(app="examples.exchange:app", workers=2).url

    assert "source (EUR | NOK | USD): What you have." in run("card", url).stdout
    converted = run("send", url, "-d", '{"amount": 10, "source": "EUR", "target": "NOK"}')
    assert json.loads(converted.stdout) == {"amount": "115.00", "currency": "NOK"}
    chat = run("chat", url, "--skill", "order", stdin="230\nnok\nAnn\n2030-01-31\n\n")
    assert chat.stdout.splitlines() == [
        "That is 20.00 EUR. Who picks it up, and when?",
        "Ann pays 20.00 EUR on 31 January.",
    ]
