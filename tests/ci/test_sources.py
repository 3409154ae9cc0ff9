import json
import random
import sys
from pathlib import Path

import pytest

from controlplane.ci.sources import SOURCES
from controlplane.ci.sources.protocol import Irrelevant, Posted, Reading
from skyless.spec.errors import AuthenticationError, InvalidInputError
from skyless.spec.wire.events import MAX_FACT_LENGTH, MAX_MESSAGE_LENGTH, Event
from tests.payloads import AFTER, BEFORE, PROJECT, SENDERS, TIME, ZEROS, generic, github, gitlab

SECRET = SOURCES["gitlab"].secret(bytes(range(32)))  # which suits the others too
PROOFS = {"github": "X-Hub-Signature-256", "gitlab": "X-Gitlab-Token", "generic": "X-Skyless-Signature-256"}
AWKWARD = 'it\'s "$(touch x)" `id`\n${HOME} \\ 100% a+b=c&d é 🚀\r\n'

every_source = pytest.mark.parametrize("name", SOURCES)


def posted(delivery, **replaced):
    headers = {name.lower(): value for name, value in {**delivery.headers, **replaced}.items()}
    return Posted({name: value for name, value in headers.items() if value is not None}, delivery.body)


def read(name, delivery):
    return SOURCES[name].read(posted(delivery))


def edited(delivery, changes):
    """With values set at dotted paths. It is no longer signed."""
    found = json.loads(delivery.body)
    for path, value in changes.items():
        *parents, last = (int(key) if key.isdigit() else key for key in path.split("."))
        place = found
        for key in parents:
            place = place[key]
        place[last] = value
    return delivery._replace(body=json.dumps(found).encode())


def read_generic(**payload):
    return read("generic", generic.sign(SECRET, None, payload))


def examples(name):
    sender = SENDERS[name]
    return [sender.push(SECRET), sender.tag(SECRET), sender.pull_request(SECRET, "synchronize")]


@every_source
def test_only_the_secret_lets_a_delivery_in(name):
    source = SOURCES[name]
    secret, other = source.secret(b"1" * 32), source.secret(b"2" * 32)
    delivery, proof = SENDERS[name].push(secret), PROOFS[name]
    source.verify(posted(delivery), secret)

    with pytest.raises(AuthenticationError, match=proof) as refusal:
        source.verify(posted(delivery), other)
    assert other not in str(refusal.value)
    for wrong in (None, "", " ", "sha256=", "é\udc80\0", delivery.headers[proof][:-1], delivery.headers[proof] + "0"):
        with pytest.raises(AuthenticationError, match=proof):
            source.verify(posted(delivery, **{proof: wrong}), secret)


@pytest.mark.parametrize(("name", "options"), [("github", {}), ("generic", {}), ("gitlab", {"signed": True})])
def test_a_signature_covers_every_byte_of_the_body(name, options):
    delivery = SENDERS[name].push(SECRET, **options)
    SOURCES[name].verify(posted(delivery), SECRET)

    with pytest.raises(AuthenticationError):
        SOURCES[name].verify(posted(delivery._replace(body=delivery.body + b" ")), SECRET)


def test_gitlabs_signature_covers_its_id_and_time_and_may_be_one_of_several():
    delivery = gitlab.push(SECRET, signed=True)
    several = f"v1,AAAA v2,é {delivery.headers['webhook-signature']}"
    SOURCES["gitlab"].verify(posted(delivery, **{"webhook-signature": several, "X-Gitlab-Token": "old"}), SECRET)

    for header in ("webhook-id", "webhook-timestamp", "webhook-signature"):
        with pytest.raises(AuthenticationError, match="webhook-signature"):
            SOURCES["gitlab"].verify(posted(delivery, **{header: "1\udc80"}), SECRET)


def test_a_generic_delivery_may_be_signed_as_github_does():
    delivery = github.sign(SECRET, "push", {"branch": "main"})
    SOURCES["generic"].verify(posted(delivery), SECRET)

    assert read("generic", delivery).event.ref == "refs/heads/main"


@every_source
def test_a_delivery_id_is_kept_only_if_it_is_fit_to_store(name):
    def found(given):
        return SOURCES[name].delivery_id(posted(SENDERS[name].push(SECRET, delivery=given)))

    assert [found(given) for given in ("d-1", "é\udc80", "a\0", "x" * 201, " ")] == ["d-1", None, None, None, None]


def test_gitlabs_delivery_id_is_one_that_no_other_event_has():
    headers = {"x-gitlab-event-uuid": "shared", "webhook-id": "second", "idempotency-key": "first"}
    sent = [Posted(dict(list(headers.items())[:count]), b"") for count in (3, 2, 1)]

    assert [SOURCES["gitlab"].delivery_id(each) for each in sent] == ["first", "second", None]


@every_source
def test_a_push_is_read(name):
    reading = read(
        name, SENDERS[name].push(SECRET, after=AFTER.upper(), branch="fix/x", message="Go", paths=["a", "b"])
    )

    facts = {"commit": AFTER, "before": BEFORE, "message": "Go", "actor": "mona", "project": PROJECT}
    at = None if name == "gitlab" else TIME
    assert reading.event == Event(kind="push", ref="refs/heads/fix/x", branch="fix/x", at=at, **facts)
    assert reading.paths == {"a", "b"}
    assert PROJECT in reading.repositories


@every_source
def test_an_annotated_tag_gives_its_commit(name):
    reading = read(name, SENDERS[name].tag(SECRET, "v2", tag_object="d" * 40))

    event = reading.event
    assert (event.kind, event.ref, event.tag, event.branch) == ("tag", "refs/tags/v2", "v2", None)
    assert (event.commit, event.before, reading.paths) == (AFTER, None, None)


@every_source
def test_what_was_deleted_or_closed_is_gone(name):
    sender = SENDERS[name]
    deliveries = [sender.delete(SECRET), sender.tag(SECRET, before=BEFORE, after=ZEROS)]
    deliveries += [sender.pull_request(SECRET, action, after=BEFORE) for action in ("close", "merge")]

    events = [read(name, delivery).event for delivery in deliveries]

    assert [(event.gone, event.commit, event.before) for event in events] == [(True, None, BEFORE)] * 4


@every_source
@pytest.mark.parametrize(("action", "fork"), [("open", False), ("reopen", True), ("synchronize", True)])
def test_a_pull_request_is_read(name, action, fork):
    reading = read(name, SENDERS[name].pull_request(SECRET, action, number=12, base="dev", fork=fork, message="Title"))

    assert reading.paths is None
    assert not any("stranger" in each for each in reading.repositories)
    assert reading.event == Event(
        kind="pull_request",
        ref=f"refs/{'merge-requests' if name == 'gitlab' else 'pull'}/12/head",
        commit=AFTER,
        before=BEFORE if action == "synchronize" else None,
        at=TIME,
        branch="feature",
        pull_request=12,
        base_branch="dev",
        fork=fork,
        message="Title",
        actor="mona",
        project=PROJECT,
    )


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("github", {"pull_request.head.repo": None}),
        ("github", {"pull_request.head.repo": {}, "pull_request.base.repo": {}}),
        ("github", {"pull_request.head.repo.id": 1}),
        ("gitlab", {"object_attributes.source_project_id": None, "object_attributes.target_project_id": None}),
        ("generic", {"fork": None}),
        ("generic", {"fork": "", "event": "push"}),
    ],
)
def test_a_pull_request_of_unknown_origin_is_from_a_fork(name, changes):
    assert read(name, edited(SENDERS[name].pull_request(SECRET), changes)).event.fork


@pytest.mark.parametrize(
    ("name", "action", "change", "state"),
    [
        ("github", "edited", "base", "pull_request.state"),
        ("gitlab", "update", "target_branch", "object_attributes.state"),
    ],
)
def test_an_edit_counts_only_if_it_gives_an_open_pull_request_another_base(name, action, change, state):
    delivery = SENDERS[name].pull_request(SECRET, action, base="dev")

    assert read(name, edited(delivery, {"changes": {change: {}}})).event.base_branch == "dev"
    for changes in ({"changes": {"title": {}}}, {"changes": {change: {}}, state: "closed"}):
        with pytest.raises(Irrelevant):
            read(name, edited(delivery, changes))


@pytest.mark.parametrize(
    ("name", "delivery", "said"),
    [
        ("github", github.ping(SECRET), "a ping"),
        ("github", github.sign(SECRET, "star", {}), '"star"'),
        ("github", github.pull_request(SECRET, "labeled"), '"labeled"'),
        ("github", edited(github.push(SECRET), {"ref": "refs/notes/commits"}), "neither a branch nor a tag"),
        ("gitlab", gitlab.sign(SECRET, "Note Hook", {"object_kind": "note"}), '"note"'),
        ("gitlab", gitlab.pull_request(SECRET, "approved"), '"approved"'),
        ("gitlab", edited(gitlab.pull_request(SECRET), {"object_attributes.last_commit": None}), "no commit"),
        ("generic", generic.sign(SECRET, None, {"event": "deploy"}), '"deploy"'),
    ],
)
def test_other_events_are_irrelevant(name, delivery, said):
    with pytest.raises(Irrelevant, match=said):
        read(name, delivery)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("github", {"forced": True}),
        ("github", {"before": ZEROS}),
        ("github", {"commits": []}),
        ("github", {"commits": [{"modified": ["a"]}] * 2048}),
        ("github", {"commits": [{"modified": ["a"]}, {"id": AFTER}]}),
        ("gitlab", {"total_commits_count": 21}),
        ("gitlab", {"total_commits_count": None, "commits": [{"modified": ["a"]}] * 20}),
        ("gitlab", {"commits.0.added": ["perhaps-renamed"]}),
        ("generic", {"paths": []}),
    ],
)
def test_paths_are_unknown_unless_all_are_listed(name, changes):
    assert read(name, edited(SENDERS[name].push(SECRET), changes)).paths is None


def test_paths_are_those_of_every_commit():
    commits = [{"added": ["a"], "removed": ["b"]}, {"modified": ["c"]}]

    assert read("github", edited(github.push(SECRET), {"commits": commits})).paths == {"a", "b", "c"}


@pytest.mark.parametrize(("name", "event"), [("github", "push"), ("gitlab", "Push Hook"), ("generic", None)])
def test_a_payload_written_by_hand_needs_little(name, event):
    payload = {"ref": "refs/heads/main", "after": "c" * 64, "repository": {"clone_url": "file:///r"}}

    assert read(name, SENDERS[name].sign(SECRET, event, payload)) == Reading(
        Event(kind="push", ref="refs/heads/main", branch="main", commit="c" * 64), None, ("file:///r",)
    )


@pytest.mark.parametrize(("name", "options"), [*((name, {}) for name in SOURCES), ("github", {"form": True})])
def test_text_arrives_as_it_was_typed(name, options):
    reading = read(name, SENDERS[name].push(SECRET, branch=AWKWARD, message=AWKWARD, paths=[AWKWARD], **options))

    assert (reading.event.branch, reading.event.message, reading.paths) == (AWKWARD, AWKWARD, {AWKWARD})


@every_source
def test_what_an_environment_cannot_hold_is_replaced_and_a_long_message_is_cut(name):
    delivery = SENDERS[name].push(SECRET, message="a\0b\ud800c<>" + "x" * MAX_MESSAGE_LENGTH)

    event = read(name, delivery._replace(body=delivery.body.replace(b"<>", b"\xff"))).event

    assert event.message == "a\ufffdb\ufffdc\ufffd".ljust(MAX_MESSAGE_LENGTH, "x")


@pytest.mark.parametrize(
    ("payload", "facts"),
    [
        ({"ref": "main"}, {"kind": "push", "ref": "refs/heads/main", "commit": None, "gone": False}),
        ({"branch": "dev", "tag": "", "commit": "", "sha": AFTER}, {"ref": "refs/heads/dev", "commit": AFTER}),
        ({"after": AFTER, "unknown": [1]}, {"kind": "push", "ref": None, "commit": AFTER}),
        ({"tag": "v1", "branch": "v1"}, {"kind": "tag", "ref": "refs/tags/v1", "branch": None}),
        ({"event": "tag", "ref": "v1"}, {"kind": "tag", "tag": "v1"}),
        ({"event": "push", "ref": "refs/tags/v1"}, {"kind": "tag", "tag": "v1"}),
        ({"ref": "refs/pull/3/merge", "fork": "false"}, {"ref": "refs/pull/3/head", "pull_request": 3, "fork": False}),
        ({"ref": "refs/merge-requests/3/head"}, {"ref": "refs/merge-requests/3/head", "branch": None}),
        ({"ref": "main", "pull_request": "3"}, {"ref": "refs/pull/3/head", "branch": "main"}),
        ({"ref": "main", "timestamp": "1750000000"}, {"at": TIME}),
        ({"ref": "main", "timestamp": "2025-06-15T17:06:40.5+02:00"}, {"at": TIME + 0.5}),
        ({"ref": "main", "timestamp": "2025-06-15 17:06:40 +0200"}, {"at": TIME}),
        ({"ref": "main", "timestamp": "2025-06-15T15:06:40"}, {"at": TIME}),
    ],
)
def test_a_generic_payload_may_say_things_in_several_ways(payload, facts):
    assert read_generic(**payload).event.model_dump(include=set(facts)) == facts


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        ({}, 'needs a "ref"'),
        ({"commit": ZEROS}, 'needs a "ref"'),
        ({"sha": "abc1234"}, "sha: must be a commit's whole hash"),
        ({"sha": AFTER + "\n"}, "sha: must be a commit's whole hash"),
        ({"ref": 5}, "ref: must be a string"),
        ({"ref": "refs/heads/"}, "ref: must be a full ref"),
        ({"branch": "x" * MAX_FACT_LENGTH}, "ref: can have at most 1000"),
        ({"ref": "main", "actor": "x" * (MAX_FACT_LENGTH + 1)}, "actor: can have at most 1000"),
        ({"ref": "main", "timestamp": TIME * 1000}, "timestamp: must be Unix seconds"),
        ({"ref": "main", "paths": "a"}, "paths: Input should be a valid list"),
        ({"ref": "main", "repository": 5}, "repository: Input should be a valid object"),
        ({"ref": "main", "pull_request": True}, "pull_request: must be a number"),
        ({"event": "tag", "branch": "main"}, 'needs a "tag"'),
        ({"event": "pull_request", "branch": "main"}, "needs its number"),
        ({"ref": "refs/pull/3/head", "pull_request": 4}, "different pull requests"),
    ],
)
def test_a_wrong_field_is_named(payload, cause):
    with pytest.raises(InvalidInputError, match=cause):
        read_generic(**payload)


@pytest.mark.parametrize("name", ["github", "gitlab"])
def test_a_push_with_no_commit_is_not_taken_for_a_deletion(name):
    with pytest.raises(InvalidInputError, match="after: cannot be null"):
        read(name, edited(SENDERS[name].push(SECRET), {"after": None}))


@every_source
def test_a_body_that_is_no_json_object_is_refused(name):
    causes = {
        b"": "not JSON",
        b'{"ref": ': "not JSON",
        b"\xff\xfe{}": "not JSON",
        b"[]": "must be a JSON object",
        b"[" * 100_000: "nested too deeply",
        b'{"a": ' + b"9" * 5000 + b"}": "too many digits",
        b"payload=%7B%zz": "two hex digits" if name == "github" else "not JSON",
    }
    for body, cause in causes.items():
        with pytest.raises(InvalidInputError, match=cause):
            read(name, SENDERS[name].sign(SECRET, "push", body))


ODD_VALUES = [
    *(None, True, 0, -1, 2**63, 10**400, 1e-320, 1e308, float("nan"), float("inf")),
    *("", "\0", "\udc80", "refs/", "refs/heads/\ud800\0", "0001-01-01T00:00+23:59", "٣", "x" * 9000, ZEROS),
    *([], [None], [[]], ["\0\udc80"], [{}], {}, {"\udc80": 1}, {"id": "\udc80"}),
]


def places(value, path=()):
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            if not str(key).endswith("_url"):
                yield ".".join(map(str, (*path, key)))
                yield from places(inner, (*path, key))


def outcome(name, sent):
    """Its kind, once all that could be stored or shown is known to be fit for that."""
    try:
        reading = SOURCES[name].read(sent)
    except (Irrelevant, InvalidInputError) as error:
        assert 0 < len(str(error).encode()) < 2000  # noqa: PT017
        return type(error)
    facts = reading.event.model_dump()
    assert len(facts.pop("message")) <= MAX_MESSAGE_LENGTH
    assert all(len(str(fact)) <= MAX_FACT_LENGTH for fact in facts.values())
    texts = [*map(str, facts.values()), reading.event.message, *(reading.paths or ()), *reading.repositories]
    assert b"\0" not in "".join(texts).encode()
    assert Event.model_validate_json(reading.event.model_dump_json()) == reading.event
    return Reading


@every_source
def test_any_value_in_any_field_is_read_or_explained(name):
    chance, seen = random.Random(1), set()
    for delivery in examples(name):
        shallow = [path for path in places(json.loads(delivery.body)) if path.count(".") < 3]
        for _ in range(150):
            changed = edited(delivery, {chance.choice(shallow): chance.choice(ODD_VALUES)})
            seen.add(outcome(name, posted(changed)))

    assert {Reading, InvalidInputError} <= seen


@every_source
def test_any_damage_to_the_bytes_or_headers_is_read_or_explained(name):
    chance, seen = random.Random(2), set()
    for delivery in [*examples(name), github.push(SECRET, form=True)]:
        for _ in range(75):
            body, at = delivery.body, chance.randrange(len(delivery.body))
            damage = chance.choice([chance.randbytes(2), b"\\ud800", b"\\u0000", b"\xed\xa0\x80", b"%", b'"', b""])
            damaged = delivery._replace(body=body[:at] + damage + body[at + chance.randrange(3) :])
            header = {chance.choice(list(delivery.headers)): chance.choice([None, "", "é\udc80\0" * 999])}
            seen.add(outcome(name, posted(damaged, **header)))

    assert {Reading, InvalidInputError} <= seen


def test_the_github_payloads_follow_its_published_schema():
    path = Path(sys.prefix, "node_modules", "@octokit", "webhooks-schemas", "schema.json")
    if not path.exists():
        pytest.skip("@octokit/webhooks-schemas is not installed; .ci/run has the npm command")
    from jsonschema import Draft7Validator

    definitions = json.loads(path.read_bytes())["definitions"]
    deliveries = [
        ("push$event", github.push(SECRET)),
        ("push$event", github.tag(SECRET, tag_object="d" * 40)),
        ("push$event", github.delete(SECRET)),
        ("pull_request$opened", github.pull_request(SECRET, fork=True)),
        ("pull_request$synchronize", github.pull_request(SECRET, "synchronize")),
        ("pull_request$reopened", github.pull_request(SECRET, "reopen")),
        ("pull_request$closed", github.pull_request(SECRET, "merge")),
    ]
    for definition, delivery in deliveries:
        validator = Draft7Validator({"$ref": f"#/definitions/{definition}", "definitions": definitions})
        faults = [
            f"{fault.json_path}: {fault.message[:200]}" for fault in validator.iter_errors(json.loads(delivery.body))
        ]
        assert faults == [], definition
