"""The rules language: patterns, rules, the decision and its explanation."""

from mqgate.policy.engine import Decision, Policy
from mqgate.policy.pattern import Pattern
from mqgate.policy.request import EVERY_KEY, Request, Subject, Wildcard, Words
from mqgate.policy.rule import KINDS, Rule

__all__ = [
    "EVERY_KEY",
    "KINDS",
    "Decision",
    "Pattern",
    "Policy",
    "Request",
    "Rule",
    "Subject",
    "Wildcard",
    "Words",
]
