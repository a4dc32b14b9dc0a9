"""The quick codec and the marshmallow schemas are two ways to one result."""

from random import Random

import pytest
from marshmallow import ValidationError

from a2a_flask import protocol as p
from tests.support.samples import MODELS, mutated, random_message

every_model = pytest.mark.parametrize("model", MODELS, ids=lambda model: model.__name__)


def or_none(read, document):
    try:
        return read(document)
    except (ValidationError, p.InvalidParamsError):
        return None


@every_model
def test_both_write_the_same_and_read_it_back(model):
    random, schema = Random(model.__name__), p.schema_for(model)
    for _ in range(30):
        message = random_message(random, model)
        document = p.dump(message)
        assert document == schema.dump(message)
        assert p.load(model, document) == schema.load(document) == message


@every_model
def test_both_judge_damaged_input_alike(model):
    random, schema = Random(model.__name__), p.schema_for(model)
    refused = 0
    for _ in range(120):
        document = mutated(random, p.dump(random_message(random, model)))
        ours = or_none(lambda d: p.load(model, d), document)
        assert ours == or_none(schema.load, document), document
        refused += ours is None
    assert 0 < refused < 120


def test_a_huge_bad_array_is_refused_with_a_few_examples():
    document = {"messageId": "m", "role": 1, "parts": [{"text": ""}], "extensions": [0] * 10**5}
    with pytest.raises(p.InvalidParamsError) as refusal:
        p.load(p.Message, document)
    assert list(refusal.value.violations) == [f"extensions[{index}]" for index in range(10)]
