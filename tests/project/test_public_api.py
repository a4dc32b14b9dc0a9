"""The names that programs may rely on."""

import inspect
import subprocess
import sys
from types import FunctionType

import pytest
from a2a.types import a2a_pb2

import a2a_flask
from a2a_flask import protocol, testing

TOP_LEVEL = """
    A2AError Agent AgentCard AgentSkill Answer ApiKey Artifact ArtifactWriter AuthRequired Basic
    Bearer Child Client ClientCredentials
    Completed Failed ForbiddenError Incoming InputRequired InvalidParamsError Message
    Notification Outcome Part Registry Rejected Role SendOptions StepFailed Stream Task TaskState
    TransportError Turn TurnCanceled current_turn delegate read_webhook task_ended task_paused
    task_submitted turn_started
"""
ERRORS = """
    A2A ContentTypeNotSupported Deadline ExtendedAgentCardNotConfigured ExtensionSupportRequired
    Forbidden Internal InvalidAgentResponse InvalidParams InvalidRequest JSONParse MethodNotFound
    PushNotificationNotSupported RateLimited RequestTooLarge TaskNotCancelable TaskNotFound
    TextReplaced Transport Unauthenticated Unavailable UnsupportedOperation UntrustedAgent
    VersionNotSupported
"""
FUNCTIONS = "Content Event JSON_NULL dump fold load schema_for sign_card verify_card"


def test_the_exports_are_these():
    assert a2a_flask.__all__ == TOP_LEVEL.split()
    assert testing.__all__ == ["connect", "crash_after_each_step", "pass_time", "shutdown"]
    proto = a2a_pb2.DESCRIPTOR
    assert set(protocol.__all__) == {
        *proto.message_types_by_name,
        *proto.enum_types_by_name,
        *(f"{name}Error" for name in ERRORS.split()),
        *FUNCTIONS.split(),
    }


@pytest.mark.parametrize("name", TOP_LEVEL.split())
def test_each_export_and_its_public_methods_are_documented(name):
    exported = getattr(a2a_flask, name)
    members = vars(exported).items() if inspect.isclass(exported) else ()
    methods = [n for n, m in members if n[0] != "_" and isinstance(m, property | FunctionType)]
    assert exported.__doc__
    assert [n for n in methods if not inspect.getdoc(getattr(exported, n))] == []


def loaded_by(code):
    script = f"import sys; {code}; print(*{{name.split('.')[0] for name in sys.modules}})"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


def test_a_client_loads_nothing_of_the_server_and_a_server_no_extra():
    extras = {"a2a", "celery", "grpc", "joserfc", "opentelemetry", "redis"}
    client = loaded_by("from a2a_flask import Client, Registry, TaskState")
    assert "requests" in client
    assert not client & {"flask", "gevent", "peewee", *extras}
    assert not loaded_by("from a2a_flask import Agent") & extras
