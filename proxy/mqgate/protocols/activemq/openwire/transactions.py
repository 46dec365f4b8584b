"""Transactions: whose they are, and which have lost a part and so must not commit."""

import enum
import re

from mqgate.protocols.activemq.access import Access
from mqgate.protocols.activemq.filter import MOST_OPEN
from mqgate.protocols.activemq.openwire.codec import Record, nested
from mqgate.protocols.activemq.openwire.layouts import Type
from mqgate.protocols.errors import ProtocolError

_LONGEST_XID_PART = 64  # by the XA specification
_LIST_AT = 14  # in an ARRAY_RESPONSE: a flag, a count, and the ids
_XID_START = re.compile(rb"\x01\x70.{4}\x01(.{4})", re.DOTALL).match


class Operation(enum.IntEnum):
    BEGIN = 0
    PREPARE = 1
    COMMIT = 2
    COMMIT_PREPARED = 3
    ROLL_BACK = 4
    RECOVER = 5
    FORGET = 6
    END = 7


# Once prepared, a transaction is whole and has been promised, whatever happens later.
_COMMITS = (Operation.PREPARE, Operation.COMMIT)
# What a transaction manager does to a transaction that may be older than this process.
_RECOVERY = (Operation.COMMIT_PREPARED, Operation.ROLL_BACK, Operation.FORGET)


def is_xa(transaction: Record | None) -> bool:
    return transaction is not None and transaction["type"] == Type.XA_TRANSACTION_ID


class Transactions:
    """An XA transaction can span connections, so its state is kept with the broker's owners."""

    def __init__(self, access: Access) -> None:
        self._access = access
        self._xa = access.owners.transactions
        self._doomed: set[bytes] = set()

    def join(self, transaction: Record | None) -> None:
        """Check the transaction of a message or an acknowledgement."""
        if transaction and is_xa(transaction):
            self._access.use_xa()
            self._own(nested(transaction))

    def _own(self, key: bytes) -> None:
        claim = self._xa.get(key)
        if claim is None or claim.user != self._access.session.user:
            self._access.forbid("the XA transaction was not begun by this user")

    def doom(self, transaction: Record | None) -> None:
        if transaction is None:
            return
        key = nested(transaction)
        if not is_xa(transaction):
            self._doomed.add(key)
            if len(self._doomed) > MOST_OPEN:
                raise ProtocolError(f"more than {MOST_OPEN} failed transactions are open")
        elif (claim := self._xa.get(key)) and claim.user == self._access.session.user:
            claim.doomed = True

    def without_foreign(self, frame: bytes) -> bytes:
        """The broker's list of prepared transactions, less those of other users.

        The codec would take too long over the 32,767 that it can hold.
        """
        user, at, kept = self._access.session.user, _LIST_AT + 3, []
        while found := _XID_START(frame, at):
            branch = found.end() + int.from_bytes(found[1])
            end = branch + 5 + int.from_bytes(frame[branch + 1 : branch + 5])
            if not self._xa.foreign(xid := frame[at:end], user):
                kept.append(xid)
            at = end
        if at < len(frame) or len(kept) > 0xFFFF:
            raise ProtocolError("the broker's list of transactions is malformed")
        body = b"".join((frame[4:_LIST_AT], b"\1", len(kept).to_bytes(2), *kept))
        return len(body).to_bytes(4) + body

    def step(self, info: Record) -> bool:
        """Check a TransactionInfo. False means that it would commit what has to be rolled back."""
        transaction, operation = info["transaction"], info["operation"]
        if not Operation.BEGIN <= operation <= Operation.END:
            raise ProtocolError(f"unknown transaction operation {operation}")
        if operation == Operation.RECOVER:
            self._access.use_xa()
            return True
        if transaction is None:
            raise ProtocolError("a transaction command names no transaction")
        key = nested(transaction)
        xa = is_xa(transaction)
        doomed = self._step_xa(transaction, key, operation) if xa else key in self._doomed
        # The broker commits a local transaction whichever phase is named.
        commits = operation in _COMMITS or (operation == Operation.COMMIT_PREPARED and not xa)
        fails = doomed and commits
        if fails or operation == Operation.COMMIT or operation in _RECOVERY:
            self._doomed.discard(key)
            self._xa.release(key)
        return not fails

    def _step_xa(self, transaction: Record, key: bytes, operation: int) -> bool:
        if max(len(transaction["global"]), len(transaction["branch"])) > _LONGEST_XID_PART:
            raise ProtocolError(f"an XA id has a part of over {_LONGEST_XID_PART} bytes")
        known = self._xa.get(key)
        # Losing the right must not stop a user from letting go of their own transaction.
        if not (known and operation == Operation.ROLL_BACK):
            self._access.use_xa()
        if known is None and operation == Operation.BEGIN:
            self._xa.claim(key, self._access.session.user)
        elif known or operation not in _RECOVERY:
            self._own(key)
        return known is not None and known.doomed
