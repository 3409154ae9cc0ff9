"""What the local home remembers of its table is never stale."""

import json

import pytest

from controlplane.hosting.local import recent
from controlplane.hosting.local.recent import Recent


def key(name):
    return {"pk": {"S": name}, "sk": {"S": "-"}}


def body(value):
    return json.dumps(value).encode()


def read(*names, table="t", **more):
    return body({"RequestItems": {table: {"Keys": list(map(key, names)), "ConsistentRead": True, **more}}})


def said(*names, unprocessed=None):
    items = [key(name) | {"text": {"S": f'"é{name}'}} for name in names]
    return {"Responses": {"t": items}, "UnprocessedKeys": unprocessed or {}}


@pytest.fixture
def known():
    known = Recent("t")
    known.note(read("a", "b", "absent"), body(said("b", "a")))
    return known


def test_it_answers_as_the_table_did_and_only_when_it_knows_every_item(known):
    assert json.loads(known.answer(read("a", "absent", "b"))) == said("a", "b")
    assert json.loads(known.answer(read("absent"))) == said()
    assert known.answer(read("a", "other")) is None


@pytest.mark.parametrize("name", ["a", "absent"])
@pytest.mark.parametrize("in_transaction", [False, True])
@pytest.mark.parametrize(("verb", "field"), [("Put", "Item"), ("Update", "Key"), ("Delete", "Key")])
def test_a_write_ends_its_own_items_alone(known, verb, field, in_transaction, name):
    write = {"TableName": "t", field: key(name)}
    known.forget(body({"TransactItems": [{"Put": {"Item": key("z")}}, {verb: write}]} if in_transaction else write))

    assert known.answer(read(name)) is None
    assert known.answer(read("b"))


@pytest.mark.parametrize("write", [body({"RequestItems": {"t": []}}), body({"Statement": "DELETE"}), b"[]", b"{"])
def test_any_other_write_ends_them_all(known, write):
    known.forget(write)

    assert known.answer(read("b")) is None


def test_only_whole_reads_of_its_table_are_kept_or_answered(known):
    known.note(read("c", ProjectionExpression="pk, sk"), body(said("c")))
    known.note(read("d", "e"), body(said("d", unprocessed={"t": {"Keys": [key("e")]}})))
    asked = read("c"), read("e"), read("a", table="other"), read("a", ProjectionExpression="pk"), read("a", "a")

    assert [known.answer(each) for each in asked] == [None] * 5


def test_it_does_not_grow_with_the_table(known, monkeypatch):
    monkeypatch.setattr(recent, "MOST_ITEMS", 2)
    known.note(read("c"), body(said("c")))

    assert (known.answer(read("a")), json.loads(known.answer(read("c")))) == (None, said("c"))
