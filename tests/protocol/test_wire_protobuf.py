"""Our JSON against protobuf's own ProtoJSON, by way of the official SDK's generated types."""

import dataclasses
import json
import subprocess
import sys
from random import Random

import pytest
from a2a.types import a2a_pb2
from google.api import annotations_pb2, field_behavior_pb2
from google.protobuf import json_format
from google.rpc import error_details_pb2, status_pb2

from a2a_flask import protocol as p
from a2a_flask.protocol import protobuf
from a2a_flask.protocol.fields import Enumeration, Repeated
from a2a_flask.protocol.operations import BY_NAME
from tests.support.samples import random_message

FILE = a2a_pb2.DESCRIPTOR
every_message = pytest.mark.parametrize("name", FILE.message_types_by_name)


def is_repeated(field):
    """protobuf 5 has no ``is_repeated``, and 7 no ``label``."""
    return field.default_value == []


@every_message
def test_a_message_has_every_field_of_the_proto_file_and_no_other(name):
    ours, theirs = p.schema_for(getattr(p, name)).fields, FILE.message_types_by_name[name].fields
    assert {key: f.data_key for key, f in ours.items()} == {f.name: f.json_name for f in theirs}
    for field in theirs:
        mine = ours[field.name]
        is_map = bool(field.message_type and field.message_type.GetOptions().map_entry)
        in_one_of = bool(field.containing_oneof and len(field.containing_oneof.fields) > 1)
        behaviour = field.GetOptions().Extensions[field_behavior_pb2.field_behavior]
        assert isinstance(mine, Repeated) == (is_repeated(field) and not is_map), field.name
        assert bool(mine.metadata.get("one_of")) == in_one_of, field.name
        assert bool(mine.metadata.get("always")) == (field_behavior_pb2.REQUIRED in behaviour)
        if not mine.metadata.get("always"):
            assert mine.metadata["optional"] == field.has_presence, field.name


@pytest.mark.parametrize("name", FILE.enum_types_by_name)
def test_an_enum_has_every_value_of_the_proto_file(name):
    ours = {text: member.value for member, text in Enumeration(getattr(p, name)).names.items()}
    assert ours == {value.name: value.number for value in FILE.enum_types_by_name[name].values}


def test_the_operations_are_the_services_methods():
    methods = FILE.services_by_name["A2AService"].methods
    assert {method.name for method in methods} == set(BY_NAME)
    for method in methods:
        operation = BY_NAME[method.name]
        assert operation.request.__name__ == method.input_type.name
        assert operation.response.__name__ == method.output_type.name
        assert operation.streams == method.server_streaming
        rule = method.GetOptions().Extensions[annotations_pb2.http]
        verb = rule.WhichOneof("pattern")
        assert verb.upper() in operation.verbs
        assert getattr(rule, verb).replace("=*", "") == operation.path


@every_message
def test_protobuf_reads_what_we_write_and_we_read_what_it_writes(name):
    random, model = Random(name), getattr(p, name)
    for _ in range(40):
        message = random_message(random, model)
        # This parser refuses unknown fields and wrong types.
        theirs = json_format.Parse(json.dumps(p.dump(message)), getattr(a2a_pb2, name)())
        for style in (
            {},
            {"preserving_proto_field_name": True, "use_integers_for_enums": True},
            {"always_print_fields_with_no_presence": True},
        ):
            written = json.loads(json_format.MessageToJson(theirs, **style))
            assert p.load(model, written) == message
        for member in dataclasses.fields(model):
            if isinstance(value := getattr(message, member.name), str | bytes | int):
                assert member.name == "data" or getattr(theirs, member.name) == value


def test_whole_numbers_in_data_are_integers_again_after_protobuf():
    document = {"data": {"count": 42, "deep": [-1, 0.5, 1e300]}, "metadata": {"n": 0}}
    carried = protobuf.from_protobuf(p.Part, protobuf.to_protobuf(p.Part, document))
    assert json.dumps(carried, sort_keys=True) == json.dumps(document, sort_keys=True)


def shape(message):
    """All that decides how a message is written, in binary and as JSON."""
    return {
        field.name: (
            *(field.number, field.json_name, field.type, is_repeated(field), field.has_presence),
            field.containing_oneof and [other.name for other in field.containing_oneof.fields],
            field.enum_type and {value.name: value.number for value in field.enum_type.values},
            field.message_type and field.message_type.full_name,
        )
        for field in message.fields
    } | {entry.name: (entry.GetOptions().map_entry, shape(entry)) for entry in message.nested_types}


@every_message
def test_our_descriptor_is_the_proto_files(name):
    ours, theirs = protobuf.CLASSES[getattr(p, name)].DESCRIPTOR, FILE.message_types_by_name[name]
    assert (ours.full_name, shape(ours)) == (theirs.full_name, shape(theirs))
    assert FILE.services_by_name["A2AService"].full_name == protobuf.SERVICE


def test_an_errors_trailer_is_googles_status():
    error = p.InvalidParamsError(violations={"a.b": "is wrong"}, metadata={"k": "v"})
    theirs = status_pb2.Status.FromString(protobuf.pack_status(error)[1])
    assert json_format.MessageToDict(theirs) == {
        "code": 3,
        "message": error.message,
        "details": error.details,
    }
    theirs.details.add().Pack(error_details_pb2.Help())
    assert protobuf.unpack_details(theirs.SerializeToString()) == error.details


OURS = "from a2a_flask.protocol import Part, protobuf"
THEIRS = "from a2a.types import a2a_pb2; from google.rpc import status_pb2"
NO_SDK = "import sys; sys.modules.update(dict.fromkeys(['a2a', 'google.rpc', 'google.api']))"


@pytest.mark.parametrize(
    "imports", [(OURS, THEIRS), (THEIRS, OURS), (NO_SDK, OURS)], ids=["before", "after", "without"]
)
def test_it_works_before_after_and_without_the_official_sdk(imports):
    carry = "print(protobuf.from_protobuf(Part, protobuf.to_protobuf(Part, {'data': {'a': [1]}})))"
    printed = subprocess.check_output([sys.executable, "-c", "; ".join([*imports, carry])])
    assert printed == b"{'data': {'a': [1]}}\n"
