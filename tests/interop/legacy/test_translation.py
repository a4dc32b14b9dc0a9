"""Whatever we write in protocol 0.3 is valid to that version's SDK, and we read its rewriting."""

from random import Random

import pytest
from a2a import types as t

from a2a_flask import protocol as p
from a2a_flask.protocol import legacy
from a2a_flask.protocol import operations as op
from tests.support.samples import random_message

TYPES = {
    op.SEND: (t.SendMessageRequest, t.SendMessageSuccessResponse),
    op.STREAM: (t.SendStreamingMessageRequest, t.SendStreamingMessageSuccessResponse),
    op.GET_TASK: (t.GetTaskRequest, t.GetTaskSuccessResponse),
    op.CANCEL: (t.CancelTaskRequest, t.CancelTaskSuccessResponse),
    op.SUBSCRIBE: (t.TaskResubscriptionRequest, t.SendStreamingMessageSuccessResponse),
    op.CREATE_WEBHOOK: (
        t.SetTaskPushNotificationConfigRequest,
        t.SetTaskPushNotificationConfigSuccessResponse,
    ),
    op.GET_WEBHOOK: (
        t.GetTaskPushNotificationConfigRequest,
        t.GetTaskPushNotificationConfigSuccessResponse,
    ),
    op.LIST_WEBHOOKS: (
        t.ListTaskPushNotificationConfigRequest,
        t.ListTaskPushNotificationConfigSuccessResponse,
    ),
    op.DELETE_WEBHOOK: (
        t.DeleteTaskPushNotificationConfigRequest,
        t.DeleteTaskPushNotificationConfigSuccessResponse,
    ),
}
every_operation = pytest.mark.parametrize("operation", TYPES, ids=lambda each: each.name)
with_or_without_nulls = pytest.mark.parametrize("nulls", [False, True], ids=["sparse", "nulls"])


def older_sample(random, model):
    """A message with nothing in it that protocol 0.3 has no place for."""

    def confine(value):
        for item in value if isinstance(value, list) else ():
            confine(item)
        if isinstance(value, p.Part):
            value.metadata = value.metadata or None
            if value.raw is None and value.url is None:
                value.filename = value.media_type = ""
        elif isinstance(value, p.Task):
            value.context_id = "c"
        elif isinstance(value, p.SendMessageRequest):
            value.configuration = value.configuration or p.SendMessageConfiguration()
            if webhook := value.configuration.task_push_notification_config:
                webhook.task_id = ""
        for name in getattr(value, "__dataclass_fields__", ()):
            if name in ("tenant", "page_size", "page_token", "next_page_token"):
                setattr(value, name, type(getattr(value, name))())
            confine(getattr(value, name))

    message = random_message(random, model)
    confine(message)
    return message


def rewritten(model, document, nulls):
    parsed = model.model_validate({"jsonrpc": "2.0", "id": 1, **document})
    return parsed.model_dump(mode="json", exclude_none=not nulls)


@every_operation
@with_or_without_nulls
def test_a_request_survives_the_sdk(operation, nulls):
    random = Random(operation.name)
    for _ in range(60):
        request = older_sample(random, operation.request)
        params = legacy.downgrade_params(operation, p.dump(request))
        call = {"method": operation.legacy_name, "params": params}
        params = rewritten(TYPES[operation][0], call, nulls)["params"]
        assert p.load(operation.request, legacy.upgrade_params(operation, params)) == request


@every_operation
@with_or_without_nulls
def test_a_result_survives_the_sdk(operation, nulls):
    random = Random(operation.name)
    for _ in range(60):
        response = older_sample(random, operation.response)
        if operation.streams:
            result = legacy.downgrade_event(p.dump(response))
        else:
            result = legacy.downgrade_result(operation, p.dump(response))
        result = rewritten(TYPES[operation][1], {"result": result}, nulls).get("result") or {}
        result = result or ([] if operation is op.LIST_WEBHOOKS else {})
        assert p.load(operation.response, legacy.upgrade_result(operation, result)) == response


@pytest.mark.parametrize(
    "scheme",
    [
        p.APIKeySecurityScheme(location="cookie", name="k"),
        p.HTTPAuthSecurityScheme(scheme="Bearer", bearer_format="JWT"),
        p.OpenIdConnectSecurityScheme(open_id_connect_url="u"),
        p.MutualTlsSecurityScheme(),
        p.OAuth2SecurityScheme(flows=p.OAuthFlows(password=p.PasswordOAuthFlow(token_url="u"))),
        p.OAuth2SecurityScheme(
            flows=p.OAuthFlows(
                authorization_code=p.AuthorizationCodeOAuthFlow(
                    authorization_url="a", token_url="t", scopes={"read": "Read"}
                )
            )
        ),
    ],
    ids=lambda scheme: type(scheme).__name__,
)
def test_a_cards_security_survives_the_sdk(scheme):
    card = p.AgentCard(
        name="n",
        supported_interfaces=[
            p.AgentInterface(url="u", protocol_binding="JSONRPC", protocol_version="0.3")
        ],
        security_schemes={"s": p.SecurityScheme.of(scheme)},
        security_requirements=[p.SecurityRequirement(schemes={"s": p.StringList(list=["read"])})],
    )
    theirs = t.AgentCard.model_validate(legacy.card_for_both(p.dump(card)))
    assert p.load(p.AgentCard, legacy.upgrade_card(theirs.model_dump(mode="json"))) == card
