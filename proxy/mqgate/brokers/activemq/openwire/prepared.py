"""Prepared XA transactions: which of them a user is shown, and which one their id refers to.

One that has no owner's mark, or another user's, is settled only with `own`.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from mqgate.brokers.activemq import marks
from mqgate.brokers.activemq.denial import Denied, forbid, rule_for
from mqgate.errors import ProtocolError
from mqgate.policy import Request
from mqgate.runtime.session import Session
from mqgate.wire.openwire.codec import Record
from mqgate.wire.openwire.layouts import HEADER_BYTES, LENGTH_BYTES

_LIST_AT = HEADER_BYTES + 4  # in an ARRAY_RESPONSE, after the id of the command that it answers
_IDS_AT = _LIST_AT + 3  # after the list's "not null" flag and its count
_BYTES_START = 5  # the flag and length in front of a byte string
_MAX_LISTED = 0xFFFF
# An XA id (type 0x70): its format, and the length of its global id.
_XID_START = re.compile(rb"\x01\x70(.{4})\x01(.{4})", re.DOTALL).match


class _Xid(NamedTuple):
    format: int
    global_id: bytes
    branch: bytes


def _entries(frame: bytes) -> Iterator[tuple[bytes, _Xid, bytes]]:
    """Each id's mark, the id without it, and its encoding up to the branch's length.

    The codec would take too long over the 32,767 that the list can hold.
    """
    at = _IDS_AT
    while found := _XID_START(frame, at):
        flag = found.end() + int.from_bytes(found[2])
        end = flag + _BYTES_START + int.from_bytes(frame[flag + 1 : flag + _BYTES_START])
        mark, branch = marks.split_branch(frame[flag + _BYTES_START : end])
        xid = _Xid(int.from_bytes(found[1], signed=True), frame[found.end() : flag], branch)
        yield mark, xid, frame[at : flag + 1]
        at = end
    if at < len(frame):
        raise ProtocolError("the broker's list of transactions is malformed")


def _own(xid: _Xid) -> Request:
    return Request("own", "xid", f"{xid.format}:{xid.global_id.hex()}:{xid.branch.hex()}")


def _may_take_over(session: Session) -> bool:
    """Whether the user may own any transaction of another's. Observe mode grants none.

    `allows_any` only saves asking about each entry. Those that are shown are still recorded.
    """
    return session.subject.super or (not session.observing and session.allows_any("own", "xid"))


def shown(session: Session, frame: bytes) -> bytes:
    """The broker's list as the user's transaction manager wrote the ids.

    Unmarked ones are shown without `own`. A manager that did not find its transaction would take
    it for settled and forget it, while one whose commit is refused tries again.
    """
    own_mark, takes_over, kept = marks.branch_mark(session.user), _may_take_over(session), []
    for mark, xid, start in _entries(frame):
        if not mark:
            is_shown = session.would_allow(_own(xid)._replace(unless_denied=True))
        else:
            is_shown = mark == own_mark or (takes_over and session.shows(_own(xid)))
        if is_shown:
            kept.append(start + len(xid.branch).to_bytes(4) + xid.branch)
    if len(kept) > _MAX_LISTED:
        raise ProtocolError("the broker's list of transactions is too long")
    body = b"".join((frame[LENGTH_BYTES:_LIST_AT], b"\1", len(kept).to_bytes(2), *kept))
    return len(body).to_bytes(LENGTH_BYTES) + body


def _xid_of(transaction: Record) -> _Xid:
    return _Xid(transaction["format"], transaction["global"], transaction["branch"])


def _marks_on(xid: _Xid, frame: bytes) -> set[bytes]:
    return {mark for mark, listed, _ in _entries(frame) if listed == xid}


def has_own(session: Session, transaction: Record, frame: bytes) -> bool:
    """Whether the broker's list has this transaction under the user's own mark."""
    return marks.branch_mark(session.user) in _marks_on(_xid_of(transaction), frame)


def meant(session: Session, transaction: Record, frame: bytes) -> Record:
    """The id, as the broker has it, of the transaction that the user settles. Raises `Denied`."""
    xid, own_mark = _xid_of(transaction), marks.branch_mark(session.user)
    found = _marks_on(xid, frame)
    # Failing the user's own, the unmarked one is preferred: its empty mark sorts first.
    mark = own_mark if own_mark in found else min(found, default=own_mark)
    if mark != own_mark:
        request = _own(xid)
        if mark and session.observing and not session.subject.super:
            forbid(session, "the XA transaction was not begun by this user", request)
        if not session.allows(request):
            state = "was not begun by this user" if mark else "has no owner's mark"
            raise Denied(
                f"User {session.user} is not authorized: the XA transaction {state};"
                f" to give it to this user, add the rule {rule_for(session, request)}"
            )
        # Anybody can prepare a copy of an id under their own mark.
        if mark and len(found) > 1:
            forbid(session, "several users have prepared an XA transaction with this id", request)
    return {**transaction, "branch": xid.branch + mark}
