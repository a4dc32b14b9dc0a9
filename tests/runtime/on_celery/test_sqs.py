"""SQS as the broker. It has timeouts of its own."""

import socket

import pytest
from celery import Celery

from a2a_flask.runtime.celery_broker import Broker


@pytest.mark.timeout(30)
@pytest.mark.parametrize("predefined", [False, True])
def test_a_silent_sqs_counts_as_down(stack, monkeypatch, caplog, predefined):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    silent = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    address = f"127.0.0.1:{silent.getsockname()[1]}"
    celery = Celery(broker=f"sqs://key:secret@{address}", set_as_current=False)
    celery.conf.broker_connection_timeout = 0.2
    celery.conf.broker_transport_options = {
        "region": "us-east-1",
        "client-config": {"proxies": {}},
        "predefined_queues": {"celery": {"url": f"http://{address}/1/celery"}}
        if predefined
        else {},
    }
    assert not Broker(celery).send("turn", ("id",))
    assert "Cannot reach the Celery broker" in caplog.text
    silent.setblocking(False)
    assert b"AmazonSQS." in stack.enter_context(silent.accept()[0]).recv(65536)
