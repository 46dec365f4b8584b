"""`learn` and `check --replay`, on logs made up here. test_whole_path.py has real ones."""

import gzip
import json
import random
import uuid

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from mqgate.learning import folding
from mqgate.learning.folding import MOST_NAMES, Names, fold
from mqgate.policy import Wildcard
from tests.adoption.commands import AMQP, KAFKA, OPENWIRE, Site, run

UUID = "3f2b8c1e-9d4a-4b7e-8c21-5a6f7e8d9c0b"
OTHER_UUID = "00000000-aaaa-4bbb-8ccc-111111111111"
WAYS = {
    "amqp": {"broker": "rabbitmq", "vhost": "/"},
    "kafka": {"broker": "kafka"},
    "openwire": {"broker": "activemq"},
}


def seen(action, kind=None, resource=None, listener="amqp", **fields):
    line = {"event": "denied", "enforced": False, "user": "ann", "peer": "10.0.0.1"}
    line |= {"listener": listener, **WAYS[listener], "action": action, "kind": kind}
    line |= {"resource": resource, **fields}
    return json.dumps({key: value for key, value in line.items() if value is not None})


class Learner(Site):
    def __init__(self, folder):
        super().__init__(folder, "users: {ann: {}, bo: {}}", listeners=[AMQP, KAFKA, OPENWIRE])
        self.log = folder / "log"

    def learn(self, *lines):
        """The rules, which pass their own tests and allow all that they were learned from."""
        self.log.write_text("\n".join(lines) + "\n")
        self.rules.write_bytes(run("learn", self.log).stdout_bytes)
        run("check", self.config, "--replay", self.log)
        return yaml.safe_load(self.rules.read_bytes())["rules"]

    def replay(self, *lines, code):
        return run("check", self.config, "--replay", "-", stdin="\n".join(lines), code=code).stdout


@pytest.fixture
def site(tmp_path):
    return Learner(tmp_path)


def test_like_uses_share_a_rule(site):
    lines = [
        seen(action, "topic", name, "kafka", user=user)
        for user in ("bo", "ann")
        for name in ("b", "a")
        for action in ("describe", "write", "read")
    ]
    lines += [seen("describe", "cluster", "", "kafka", event="allowed", enforced=None)]
    assert site.learn(*lines) == [
        {"users": "ann", "brokers": "kafka", "allow": "describe", "cluster": "*"},
        {
            "users": ["ann", "bo"],
            "brokers": "kafka",
            "allow": ["read", "write"],
            "topic": ["a", "b"],
        },
    ]
    text = site.rules.read_text()
    assert "# widened:" not in text
    assert {test["expect"] for test in yaml.safe_load(text)["tests"]} == {"allow", "deny"}
    site.learn(*reversed(lines))
    assert site.rules.read_text() == text


def test_nothing_is_crossed_that_was_not_seen_together(site):
    site.learn(
        seen("write", "exchange", "a", routing_key="one"),
        seen("write", "exchange", "b", routing_key="two"),
        seen("read", "exchange", "a", routing_key=""),
        seen("create", "exchange", "a"),
        seen("read", "queue", "q", vhost="shop"),
        seen("connect", vhost="empty"),
    )
    others = [
        seen("write", "exchange", "a", routing_key="two"),
        seen("read", "exchange", "a", routing_key="one"),
        seen("create", "exchange", "b"),
        seen("read", "queue", "q"),
        seen("read", "queue", "q", vhost="shop", user="bo"),
        seen("read", "queue", "q", "openwire"),
        seen("connect", vhost="other"),
    ]
    assert "of which 7 would be denied" in site.replay(*others, code=1)


def test_what_was_refused_is_not_learned(site):
    refused = seen("read", "queue", "secret", enforced=True)
    assert [rule["queue"] for rule in site.learn(refused, seen("read", "queue", "q"))] == ["q"]


@pytest.mark.parametrize(
    ("name", "next_time", "never"),
    [
        ("amq.gen-JzTY20BRgKO-HjmUJj0wLg", "amq.gen-_b0c", "amq.direct"),
        (f"celeryev.{UUID}", f"celeryev.{OTHER_UUID}", "celeryev.secret"),
        (UUID, OTHER_UUID, "orders"),
        (f"{UUID}.reply", f"{OTHER_UUID}.reply", f"{UUID}xreply"),
        ("console-consumer-83412", "console-consumer-7", "console-consumer-x"),
        ("w@api-7d9f8b6c5d-x2x4z.box", "w@api-5c8b7f9d4-qq7zt.box", "w@db-5c8b7f9d4-qq7zt.box"),
        ("spring.gen-abcdefghijklmnopqrstuv", "spring.gen-ZTY20BRgKO-HjmUJj0wLg_", "spring.gen-a"),
        (f"s.{UUID.replace('-', '')}", "s." + "ab" * 16, "s.abc"),
        ("x" * 2048 + "…", "x" * 3000, "x"),
    ],
    ids=lambda name: name[:20],
)
def test_generated_names_are_folded_and_marked(site, name, next_time, never):
    site.learn(seen("read", "queue", name))
    assert site.rules.read_text().count("# widened:") == 1
    site.replay(seen("read", "queue", next_time), code=0)
    site.replay(seen("read", "queue", never), code=1)


@pytest.mark.parametrize(
    "name",
    ["*", "a.>", "a.#", "+", "${user}", "(every key)", "no", "a\n  - users: '*'", "b\udcff", "é"],
    ids=ascii,
)
def test_a_clients_own_text_grants_only_itself(site, name):
    assert len(site.learn(seen("write", "exchange", name, routing_key=name, vhost=name))) == 1
    assert "# widened:" not in site.rules.read_text()
    for other in ("ann", "a.b", "a"):
        fields = {"resource": name, "routing_key": name, "vhost": name}
        for key in fields:
            site.replay(seen("write", "exchange", **fields | {key: other}), code=1)


def test_wildcards_and_reserved_names(site):
    rules = site.learn(
        seen("read", "exchange", "e", routing_key="a.*.#", wildcard="routing_key"),
        seen("write", "queue", "(every key)", wildcard="resource"),
        seen("read", "topic", "PRICES.>", "openwire", wildcard="resource"),
        seen("write", "temp", "ID:host-1:1:1", "openwire"),
        seen("read", "topic", "__consumer_offsets", "kafka", reserved=True),
    )
    patterns = [list(rule.values())[-1] for rule in rules]
    assert patterns == ["*", "PRICES.>", "__consumer_offsets", "a.+.>", "*"]
    assert site.rules.read_text().count("# widened:") == 4


PIECES = st.sampled_from([*"ab.*#>+-\\ \n$é\udc80", "${user}", "123456", UUID])
NAMES = st.lists(PIECES, max_size=6).map("".join)


@given(NAMES, st.booleans())
def test_a_pattern_always_fits_its_name(text, is_binding):
    name = Wildcard.read(text, one="*", many="#") if is_binding else text
    pattern = fold(name).pattern
    pattern.check()
    assert pattern.covers(name, "ann", is_key=True)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ("order.{number}.paid", r"order\.[0-9]+\.paid"),
        ("user.{word}.seen", "user.+.seen"),
        ("job-{word}", "job-*"),
    ],
)
def test_endless_names_take_bounded_memory(shape, expected):
    names, letters = Names(), random.Random(1)
    names.add("fixed")
    for number in range(10 * MOST_NAMES):
        names.add(shape.format(number=number, word="".join(letters.choices("ghijklmn", k=9))))
    assert [each.pattern.text for each in names.examples] == ["fixed", expected]


def test_many_names_with_nothing_in_common_stay_as_they_are():
    names, letters = Names(), random.Random(1)
    for _ in range(5 * MOST_NAMES):
        names.add("".join(letters.choices("ghijklmn", k=12)))
    assert [each.why for each in names.examples] == [""] * 5 * MOST_NAMES


@pytest.mark.parametrize("seed", range(20))
def test_folding_never_loses_what_was_seen(monkeypatch, seed):
    monkeypatch.setattr(folding, "MOST_NAMES", 20)
    monkeypatch.setattr(folding, "MOST_UNRELATED_NAMES", 40)
    dice = random.Random(seed)
    words = [*"abcd*#+", "x1", "x22", "y-3", "123456", UUID, OTHER_UUID, "\udc80"]

    def name():
        text = ".".join(dice.choices(words, k=dice.randint(1, 3)))
        return Wildcard.read(text, one="*", many="#") if dice.random() < 0.3 else text

    names, pairs = Names(), [(name(), name()) for _ in range(200)]
    for resource, key in pairs:
        names.add(resource, key=key)
    assert len(names.examples) <= 40
    for resource, key in pairs:
        fitting = [each for each in names.examples if each.pattern.covers(resource, "")]
        keys = [each for found in fitting for each in names.keys[found].examples]
        assert any(each.pattern.covers(key, "") for each in keys), (resource, key)


def test_folded_exchanges_keep_their_keys(site):
    lines = [seen("write", "exchange", f"x{n}", routing_key=f"k{n % 2}") for n in range(300)]
    [rule] = site.learn(*lines)
    assert (rule["exchange"], rule["routing_key"]) == ({"regex": "x[0-9]+"}, ["k0", "k1"])


def test_logs_as_they_are_kept(site):
    line = seen("read", "queue", "q")
    site.learn(line)
    packed = site.folder / "log.1.gz"
    packed.write_bytes(gzip.compress(line.encode()))
    assert run("learn", packed).stdout == site.rules.read_text()
    dropped = '{"event": "log_dropped", "lines": 7}'
    kept = f"\ufeff{line}\r\n\r\nmqgate-1  | {line}\n{dropped}\n{line[:30]}"
    result = run("learn", "-", stdin=kept)
    assert result.stdout == site.rules.read_text()
    assert "skipped 1 lines that are not JSON, from -:5" in result.stderr
    assert "dropped 7 lines" in result.stderr


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "log:1: no traffic from observe mode"),
        (seen("read", "queue", "q", enforced=True), "no traffic from observe mode"),
        ("{" + '"a":{' * 100_000, "no traffic from observe mode"),
        ("\n" + seen("read", "queue", 7), "log:2: this `denied` line has no text for `resource`"),
        (seen("fly", "queue", "q"), "not an action"),
        (seen("read", "queue", "q", user="*"), "no rule can name"),
        ("x" * 2**21, "never over 1 MiB"),
        (None, "cannot read it"),
    ],
    ids=range(8),
)
def test_a_bad_log_is_refused(site, content, cause):
    if content is not None:
        site.log.write_text(content)
    for words in (["learn"], ["check", site.config, "--replay"]):
        result = run(*words, site.log, code=2)
        assert (result.stdout, cause in result.stderr) == ("", True)


def test_a_user_whom_no_file_lists_is_replayed_with_the_groups_in_the_log(site):
    site.rules.write_text("rules: {brokers: rabbitmq, groups: staff, allow: read, queue: q}")
    site.replay(seen("read", "queue", "q", user="sso", groups=["staff"]), code=0)
    site.replay(seen("read", "queue", "q", user="sso", groups=[]), code=1)


def test_replay_says_what_would_be_denied_and_why(site):
    site.users.write_text("users: {ann: {from: 10.0.0.0/24}}")
    site.rules.write_text(
        "brokers: rabbitmq\nrules:\n"
        "- {users: ann, allow: read, queue: '*'}\n- {users: ann, deny: all, queue: secret}\n"
    )
    shown = site.replay(
        seen("read", "queue", "q"),
        seen("read", "queue", "q", peer="10.9.9.9"),
        seen("read", "queue", "q", user="gone"),
        seen("read", "queue", "secret"),
        *(seen("write", "queue", str(uuid.UUID(int=number))) for number in range(3)),
        code=1,
    )
    where = "in vhost / on amqp from"
    assert shown.splitlines()[:-1] == [
        f"would deny: ann read queue q {where} 10.9.9.9: the user may not log in from 10.9.9.9",
        f"would deny: ann read queue secret {where} 10.0.0.1: a rule denies it: {site.rules}:4",
        f'would deny: ann write queue "{uuid.UUID(int=0)}" {where} 10.0.0.1:'
        " no rule allows it (3 lines)",
        f"would deny: gone read queue q {where} 10.0.0.1: there is no user 'gone'",
        "replayed 7 lines of traffic, of which 6 would be denied",
    ]
