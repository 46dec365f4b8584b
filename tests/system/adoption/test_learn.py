"""`learn` and `check --replay`, on logs made up here. test_whole_path.py has real ones."""

import gzip
import itertools
import random
import uuid

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from mqgate.config import load
from mqgate.learning import families
from mqgate.learning.families import MAX_NAMES, NamePatterns
from mqgate.learning.patterns import pattern_for
from mqgate.policy import Request, Subject, Wildcard
from tests.system.adoption.commands import run
from tests.system.adoption.learner import OTHER_UUID, UUID, Learner, seen


@pytest.fixture
def files(tmp_path):
    return Learner(tmp_path)


def test_like_uses_share_a_rule(files):
    lines = [
        seen(action, "topic", name, "kafka", user=user)
        for user in ("bo", "ann")
        for name in ("b", "a")
        for action in ("describe", "write", "read")
    ]
    lines += [seen("describe", "cluster", "", "kafka", event="allowed", enforced=None)]
    assert files.learn(*lines) == [
        {"users": "ann", "brokers": "kafka", "allow": "describe", "cluster": "*"},
        {
            "users": ["ann", "bo"],
            "brokers": "kafka",
            "allow": ["read", "write"],
            "topic": ["a", "b"],
        },
    ]
    text = files.rules.read_text()
    assert "# widened:" not in text
    assert {test["expect"] for test in yaml.safe_load(text)["tests"]} == {"allow", "deny"}
    files.learn(*reversed(lines))
    assert files.rules.read_text() == text


def test_nothing_is_crossed_that_was_not_seen_together(files):
    files.learn(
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
    assert "of which 7 would be denied" in files.replay(*others, code=1)


def test_what_was_refused_is_not_learned(files):
    refused = seen("read", "queue", "secret", enforced=True)
    assert [rule["queue"] for rule in files.learn(refused, seen("read", "queue", "q"))] == ["q"]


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
def test_generated_names_are_widened_and_marked(files, name, next_time, never):
    files.learn(seen("read", "queue", name))
    assert files.rules.read_text().count("# widened:") == 1
    files.replay(seen("read", "queue", next_time), code=0)
    files.replay(seen("read", "queue", never), code=1)


@pytest.mark.parametrize(
    "name",
    ["*", "a.>", "a.#", "+", "${user}", "(every key)", "no", "a\n  - users: '*'", "b\udcff", "é"],
    ids=ascii,
)
def test_a_clients_own_text_grants_only_itself(files, name):
    assert len(files.learn(seen("write", "exchange", name, routing_key=name, vhost=name))) == 1
    assert "# widened:" not in files.rules.read_text()
    for other in ("ann", "a.b", "a"):
        fields = {"resource": name, "routing_key": name, "vhost": name}
        for key in fields:
            files.replay(seen("write", "exchange", **fields | {key: other}), code=1)


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("tenant-10001.orders", "tenant-10002.orders"),
        ("account-1234567890123456", "account-1234567890123457"),
        ("TENANT_10001_ORDERS_V2", "TENANT_10002_ORDERS_V2"),
        ("shop-24567892-45678", "shop-24567892-45679"),
    ],
)
def test_a_number_that_did_not_vary_is_not_widened(files, name, other):
    assert files.learn(seen("read", "queue", name))[0]["queue"] == name
    files.replay(seen("read", "queue", other), code=1)


def test_a_clients_wildcard_is_not_widened_any_further(files):
    [rule] = files.learn(seen("read", "topic", f"{UUID}.>", "openwire", wildcard="resource"))
    assert rule["topic"] == f"{UUID}.>"


@pytest.mark.parametrize(
    "line",
    [
        {"user": "bo"},
        {"user": "bo", "listed": True},
        {"listed": True},
        {"enforced": True},
        {"enforced": True, "broker": None},
    ],
    ids=str,
)
@pytest.mark.parametrize("start", ["tenant-", "amq.gen-"])
def test_no_pattern_covers_a_name_that_is_not_this_users(files, start, line):
    theirs = f"{start}{OTHER_UUID}"
    files.learn(seen("read", "queue", f"{start}{UUID}"), seen("describe", "queue", theirs, **line))
    files.replay(seen("read", "queue", f"{start}{uuid.UUID(int=1)}"), code=0)
    files.replay(seen("read", "queue", theirs), code=1)


def test_a_name_that_two_users_share_is_refused_only_as_it_was(files):
    files.learn(
        *(seen(action, "queue", UUID) for action in ("read", "write")),
        *(seen("read", "queue", OTHER_UUID, user=user) for user in ("ann", "bo")),
        seen("write", "queue", OTHER_UUID, enforced=True),
    )
    files.replay(seen("write", "queue", OTHER_UUID), code=1)


def test_no_pattern_covers_another_users_routing_key(files):
    def publish(number, user="ann"):
        return seen("write", "exchange", "e", routing_key=f"tenant.{number}", user=user)

    files.learn(*map(publish, range(300)), publish(1000, "bo"))
    files.replay(publish(999), code=0)
    files.replay(publish(1000), code=1)


def test_a_name_among_very_many_of_other_users_stays_as_it_is(files):
    theirs = [seen("read", "queue", str(uuid.UUID(int=it)), user="bo") for it in range(300)]
    rules = files.learn(seen("read", "queue", UUID), *theirs)
    assert rules[0]["queue"] == UUID
    assert "# not widened:" in files.rules.read_text()
    files.replay(seen("read", "queue", UUID, user="bo"), code=1)


def test_exact_widens_nothing(files):
    names = [UUID, "amq.gen-abc", *(f"q{number}" for number in range(300))]
    [rule] = files.learn(*(seen("read", "queue", name) for name in names), options=["--exact"])
    assert rule["queue"] == sorted(names)


def test_what_was_listed_stays_visible_and_is_never_widened(files):
    names = [UUID, *(f"t{number}" for number in range(300))]
    lines = [seen("describe", "topic", name, "kafka", listed=True) for name in names]
    assert "of which 301 would be denied" in files.replay(*lines, code=1)
    [rule] = files.learn(*lines)
    assert (rule["allow"], rule["topic"]) == ("describe", sorted(names))


def test_what_needs_no_allow_is_replayed_but_not_learned(files):
    line = seen("alter", "topic", "t", "kafka", unless_denied=True)
    assert files.learn(line) == []
    files.rules.write_text("rules: {users: ann, deny: all, topic: t}")
    files.replay(line, code=1)


def test_a_producer_that_sent_nothing_can_still_start(files):
    line = seen("write", "topic", None, "kafka", event="allowed", any_name=True)
    assert "it needs write on some topic" in files.replay(line, code=1)
    assert [rule["topic"] for rule in files.learn(line)] == [{"literal": ""}]
    assert [rule["topic"] for rule in files.learn(line, seen("write", "topic", "t", "kafka"))] == [
        "t"
    ]


def test_a_login_is_replayed_as_a_login_and_not_as_entering_a_vhost(files):
    login = seen("connect", vhost=None)
    files.learn(login, seen("read", "queue", "q", vhost="shop"))
    files.replay(login, code=0)
    files.replay(seen("connect"), code=1)


def test_only_tests_that_pass_are_written(files):
    """No test can ask about a name that ActiveMQ reads as a composite."""
    files.learn(seen("read", "queue", "a,b", "openwire"), replays=False)
    assert "a,b" not in str(yaml.safe_load(files.rules.read_text()).get("tests"))


def test_a_reserved_name_keeps_its_spelling_and_its_keys(files):
    [rule] = files.learn(seen("read", "exchange", UUID, routing_key="k", reserved=True))
    assert (rule["exchange"], rule["routing_key"]) == (UUID, "k")


def test_wildcards_and_reserved_names(files):
    rules = files.learn(
        seen("read", "exchange", "e", routing_key="a.*.#", wildcard="routing_key"),
        seen("write", "queue", "(every key)", wildcard="resource"),
        seen("read", "topic", "PRICES.>", "openwire", wildcard="resource"),
        seen("write", "temp", "ID:host-1:1:1", "openwire"),
        seen("read", "topic", "__consumer_offsets", "kafka", reserved=True),
    )
    patterns = [list(rule.values())[-1] for rule in rules]
    assert patterns == ["*", "PRICES.>", "__consumer_offsets", "a.+.>", "*"]
    assert files.rules.read_text().count("# widened:") == 4


PIECES = st.sampled_from([*"ab.*#>+-\\ \n$é\udc80", "${user}", "123456", UUID])
NAMES = st.lists(PIECES, max_size=6).map("".join)


@given(NAMES, st.booleans())
def test_a_pattern_always_fits_its_name(text, is_binding):
    name = Wildcard.read(text, one="*", many="#") if is_binding else text
    pattern = pattern_for(name).pattern
    pattern.check()
    assert pattern.covers(name, "ann")


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ("order.{number}.paid", r"order\.[0-9]+\.paid"),
        ("tenant-10001.order{number}", r"tenant-10001\.order[0-9]+"),
        ("{number}", "[0-9]+"),
        ("v2.{number}.{number}", r"v2\.[0-9]+\.[0-9]+"),
        ("user.{word}.seen", r"user\.[A-Za-z0-9]+\.seen"),
        ("job-{word}-{word}.eu", r"job-[A-Za-z0-9]+-[A-Za-z0-9]+\.eu"),
    ],
)
def test_endless_names_take_bounded_memory_and_open_only_what_varies(shape, expected):
    names, letters = NamePatterns(), random.Random(1)
    names.add("fixed")
    for number in range(10 * MAX_NAMES):
        names.add(shape.format(number=number, word="".join(letters.choices("ghijklmn", k=9))))
    assert [each.pattern.text for each in names.examples] == ["fixed", expected]


def test_endless_names_that_may_not_be_merged_are_an_error(files, monkeypatch):
    monkeypatch.setattr(families, "MAX_PATTERNS", 250)
    files.log.write_text("\n".join(seen("read", "queue", f"q{number}") for number in range(251)))
    assert "over 250 names" in run("learn", "--exact", files.log, code=2).stderr


def test_many_names_with_nothing_in_common_stay_as_they_are():
    names, letters = NamePatterns(), random.Random(1)
    for _ in range(5 * MAX_NAMES):
        names.add("".join(letters.choices("ghijklmn", k=12)))
    assert [each.widened for each in names.examples] == [""] * 5 * MAX_NAMES


@pytest.mark.parametrize("seed", range(20))
def test_merging_never_loses_what_was_seen(monkeypatch, seed):
    monkeypatch.setattr(families, "MAX_NAMES", 20)
    dice = random.Random(seed)
    words = [*"abcd*#+", "x1", "x22", "y-3", "123456", UUID, OTHER_UUID, "\udc80"]
    words += [f"n{number}" for number in range(30)]

    def name():
        text = ".".join(dice.choices(words, k=dice.randint(1, 2)))
        return Wildcard.read(text, one="*", many="#") if dice.random() < 0.3 else text

    names, pairs = NamePatterns(), [(name(), name()) for _ in range(200)]
    for resource, key in pairs:
        names.add(resource, key=key)
    assert any(each.parts and "many names" in each.widened for each in names.examples)
    for resource, key in pairs:
        fitting = [each for each in names.examples if each.pattern.covers(resource, "")]
        keys = [each for found in fitting for each in names.keys[found].examples]
        assert any(each.pattern.covers(key, "") for each in keys), (resource, key)


def test_merged_exchanges_keep_their_keys(files):
    lines = [seen("write", "exchange", f"x{n}", routing_key=f"k{n % 2}") for n in range(300)]
    [rule] = files.learn(*lines)
    assert (rule["exchange"], rule["routing_key"]) == ({"regex": "x[0-9]+"}, ["k0", "k1"])


def test_logs_as_they_are_kept(files):
    line = seen("read", "queue", "q")
    files.learn(line)
    packed = files.folder / "log.1.gz"
    packed.write_bytes(gzip.compress(line.encode()))
    assert run("learn", packed).stdout == files.rules.read_text()
    dropped = '{"event": "log_dropped", "lines": 7}'
    kept = f"\ufeff{line}\r\n\r\nmqgate-1  | {line}\n{dropped}\n{line[:30]}"
    result = run("learn", "-", stdin=kept)
    assert result.stdout == files.rules.read_text()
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
def test_a_bad_log_is_refused(files, content, cause):
    if content is not None:
        files.log.write_text(content)
    for words in (["learn"], ["check", files.config, "--replay"]):
        result = run(*words, files.log, code=2)
        assert (result.stdout, cause in result.stderr) == ("", True)


def test_a_user_whom_no_file_lists_is_replayed_with_the_groups_in_the_log(files):
    files.rules.write_text("rules: {brokers: rabbitmq, groups: staff, allow: read, queue: q}")
    files.replay(seen("read", "queue", "q", user="sso", groups=["staff"]), code=0)
    files.replay(seen("read", "queue", "q", user="sso", groups=[]), code=1)


def test_replay_says_what_would_be_denied_and_why(files):
    files.users.write_text("users: {ann: {from: 10.0.0.0/24}}")
    files.rules.write_text(
        "brokers: rabbitmq\nrules:\n"
        "- {users: ann, allow: read, queue: '*'}\n- {users: ann, deny: all, queue: secret}\n"
    )
    shown = files.replay(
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
        f"would deny: ann read queue secret {where} 10.0.0.1: a rule denies it: {files.rules}:4",
        f'would deny: ann write queue "{uuid.UUID(int=0)}" {where} 10.0.0.1:'
        " no rule allows it (3 lines)",
        f"would deny: gone read queue q {where} 10.0.0.1: there is no user 'gone'",
        "replayed 7 lines of traffic, of which 6 would be denied",
    ]


def test_a_fleets_shared_rules_allow_each_user_only_their_own_names(files):
    users = [*(f"pump-{letter}" for letter in "abcdefghijk"), "a.b", "+", "a*", "${user}", "state"]
    forms = "{}", "{}.dlq", "tmp.{}", "fleet.{}.state"

    def lines(pairs):
        return [seen("read", "queue", it.format(of), user=by) for by, of in pairs for it in forms]

    rules = files.learn(*lines(zip(users, users, strict=True)), replays=False)
    assert any("tmp.${user}" in rule["queue"] and len(rule["users"]) > 10 for rule in rules)
    policy = load(files.config).policy
    for by, of, form in itertools.product([*users, "unseen"], [*users, "unseen"], forms):
        subject = Subject(by, frozenset(), None, "amqp", "rabbitmq")
        allowed = policy.decide(subject, Request("read", "queue", form.format(of), "/")).allowed
        assert allowed == (by == of != "unseen"), (by, of, form)
