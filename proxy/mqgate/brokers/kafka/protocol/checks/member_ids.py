"""Member ids that belong to one user.

A group's coordinator believes any client that quotes a member's id, and describing the group tells
them all. So the id at the broker ends in a digest of the user's name. Another user who quotes it
names a member that does not exist. No table is needed, so this holds across workers and restarts.
"""

import base64
import hashlib

MAX_LENGTH = 36  # the broker's own limit for a share group's member, in UTF-16 code units
_DIGEST_LENGTH = 13
_KEPT_LENGTH = MAX_LENGTH - _DIGEST_LENGTH - 1  # enough for a UUID in Kafka's spelling
_AFTER_WHOLE, _AFTER_PART = "~", "*"  # of the client's id


def is_valid(member: str | None) -> bool:
    return bool(member) and len(str(member).encode("utf-16-le")) <= 2 * MAX_LENGTH


def at_broker(user: str, member: str) -> str:
    digest = hashlib.sha256(f"{len(user)} {user}{member}".encode()).digest()
    kept = member.encode()[:_KEPT_LENGTH].decode(errors="ignore")
    mark = _AFTER_WHOLE if kept == member else _AFTER_PART
    return kept + mark + base64.urlsafe_b64encode(digest)[:_DIGEST_LENGTH].decode()


def as_given(member: str) -> str:
    """The id that a member knows itself by, unless `at_broker` had to shorten that."""
    end = -_DIGEST_LENGTH - 1
    return member[:end] if member[end:-_DIGEST_LENGTH] == _AFTER_WHOLE else member
