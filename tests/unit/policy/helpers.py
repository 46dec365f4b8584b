"""Rules from YAML text, and short ways to ask about them."""

from mqgate.addresses import parse_ip
from mqgate.config.document import Document
from mqgate.config.rules_file import read_rules
from mqgate.policy import Policy, Subject, Wildcard


def read(text):
    return read_rules(Document.parse("rules.yaml", text.encode()))


def policy(*rules):
    """Each rule is the inside of a flow mapping, for alice unless it says. The first is line 2."""
    whole = [
        rule if "users:" in rule or "groups:" in rule else f"users: alice, {rule}" for rule in rules
    ]
    return Policy(read("rules: [\n" + "".join(f"{{{rule}}},\n" for rule in whole) + "]").rules)


def who(user="alice", groups=(), address="10.1.2.3", listener="main", broker="rabbitmq", **flags):
    return Subject(
        user, frozenset(groups), address and parse_ip(address), listener, broker, **flags
    )


def wild(text):
    return Wildcard.read(text, one="*", many="#")
