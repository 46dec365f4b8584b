"""Transactions: whose they are, and which must not commit because a part is denied."""

import enum
from collections.abc import Sequence

from mqgate.brokers.activemq import marks
from mqgate.brokers.activemq.denial import Denied
from mqgate.brokers.activemq.destinations import Destination
from mqgate.brokers.activemq.filter import MAX_OPEN, ActiveMqFilter
from mqgate.brokers.activemq.openwire import prepared
from mqgate.brokers.activemq.openwire.fast_path import FastPath
from mqgate.brokers.activemq.transaction import ROLLED_BACK, OpenTransaction
from mqgate.errors import ProtocolError
from mqgate.wire.openwire import frames
from mqgate.wire.openwire.codec import Record, encode, nested
from mqgate.wire.openwire.layouts import HEADER_BYTES, Type

_MAX_XID_PART_BYTES = 64  # by the XA specification
_COMMAND_ID_BYTES = 4
_XA_EXCEPTION = b"javax.transaction.xa.XAException"
# XAER_PROTO, which is the broker's own answer to a second prepare.
_PREPARED_ALREADY = "The transaction has been prepared already. xaErrorCode:-6"


class TransactionStep(enum.IntEnum):
    BEGIN = 0
    PREPARE = 1
    COMMIT = 2
    COMMIT_PREPARED = 3
    ROLL_BACK = 4
    RECOVER = 5
    FORGET = 6
    END = 7


# What a transaction manager does to a transaction that may be older than this connection.
_SETTLING = (TransactionStep.COMMIT_PREPARED, TransactionStep.ROLL_BACK, TransactionStep.FORGET)


def is_xa(transaction: Record | None) -> bool:
    return transaction is not None and transaction["type"] == Type.XA_TRANSACTION_ID


class Transactions:
    """Methods take ids as the client wrote them. An XA transaction can span connections."""

    def __init__(self, filter: ActiveMqFilter, fast_path: FastPath) -> None:
        self._filter = filter
        self._access = filter.access
        self._fast_path = fast_path
        self._mark = marks.branch_mark(filter.session.user)
        self._xa = filter.access.owners.xa
        self._open: dict[
            bytes, OpenTransaction
        ] = {}  # those of either kind that this connection worked in
        self._settling: dict[int, Record] = {}  # by the ids of mqgate's own RECOVER commands

    def marked(self, transaction: Record) -> Record:
        """The id as the broker gets it."""
        if not is_xa(transaction):
            return transaction
        return {**transaction, "branch": transaction["branch"] + self._mark}

    def _forward(self, info: Record) -> None:
        self._filter.to_broker.append(encode(info))
        self._filter.answers.asked += info["wants_answer"]

    def _remember(self, key: bytes, state: OpenTransaction) -> OpenTransaction:
        self._open[key] = state
        if len(self._open) > MAX_OPEN:
            self._open = {key: each for key, each in self._open.items() if not each.closed}
        if len(self._open) > MAX_OPEN:
            raise ProtocolError(f"more than {MAX_OPEN} transactions are open")
        return state

    def _local(self, transaction: Record) -> OpenTransaction:
        key = nested(transaction)
        return self._open.get(key) or self._remember(key, OpenTransaction())

    def _begun(self, transaction: Record) -> OpenTransaction:
        self._access.use_xa()
        state = self._xa.get(nested(self.marked(transaction)))
        if state is None:
            self._access.forbid("the XA transaction was not begun by this user")
        return state

    def join(self, transaction: Record | None, sent: Sequence[Destination] = ()) -> None:
        """Check the transaction of an acknowledgement, or of a message that goes to `sent`."""
        if transaction and is_xa(transaction):
            self._access.send_in(self._begun(transaction), sent)
        elif transaction and sent:
            self._access.send_in(self._local(transaction), sent)

    def doom(self, transaction: Record | None) -> None:
        if transaction is None:
            return
        if not is_xa(transaction):
            self._local(transaction).doomed = True
        elif state := self._xa.get(nested(self.marked(transaction))):
            state.doomed = True

    def step(self, info: Record) -> bool:
        """Check a TransactionInfo, and say whether to forward it."""
        transaction, operation = info["transaction"], info["operation"]
        if not TransactionStep.BEGIN <= operation <= TransactionStep.END:
            raise ProtocolError(f"unknown transaction operation {operation}")
        if operation == TransactionStep.RECOVER:
            self._access.use_xa()
            return True
        if transaction is None:
            raise ProtocolError("a transaction command names no transaction")
        if is_xa(transaction):
            return self._step_xa(info)
        state = self._open.get(key := nested(transaction))
        if state is None or operation in (TransactionStep.BEGIN, TransactionStep.END):
            return True
        # The broker commits a local transaction whichever phase is named.
        undoes = operation in (TransactionStep.ROLL_BACK, TransactionStep.FORGET)
        passes = undoes or self._access.may_commit(state)
        if not passes or operation != TransactionStep.PREPARE:
            del self._open[key]
            self._fast_path.forget_sends()  # so that a message under the same id is noted again
        return passes or self._refuse_commit(info)

    def _step_xa(self, info: Record) -> bool:
        transaction, operation = info["transaction"], info["operation"]
        if max(len(transaction["global"]), len(transaction["branch"])) > _MAX_XID_PART_BYTES:
            raise ProtocolError(f"an XA id has a part of over {_MAX_XID_PART_BYTES} bytes")
        state = self._xa.get(key := nested(self.marked(transaction)))
        # Losing the right must not stop a user from rolling back their own transaction.
        if not (state and operation == TransactionStep.ROLL_BACK):
            self._access.use_xa()
        if operation == TransactionStep.BEGIN:
            self._remember(key, self._xa.setdefault(key, OpenTransaction())).closed = False
            return True
        if state is None and operation in _SETTLING:
            self._ask_for_prepared(info)
            return False
        state = state or self._begun(transaction)
        # A prepared transaction must be able to commit, whatever the rules say later. One that is
        # not prepared needs no check here, since the broker refuses its second-phase commit.
        if operation == TransactionStep.END or (
            operation == TransactionStep.COMMIT_PREPARED and not state.closed
        ):
            return True
        passes = operation in _SETTLING or self._access.may_commit(state)
        if operation != TransactionStep.PREPARE:
            self._forget(key)
            return passes or self._refuse_commit(info)
        if not passes:
            state.doomed = True
            self._ask_for_prepared(info)
        # The broker prepares a transaction only over a connection that has begun it.
        elif key in self._open:
            state.close()
        return passes

    def _forget(self, key: bytes) -> None:
        self._open.pop(key, None)
        if state := self._xa.pop(key, None):
            state.close()

    def _refuse_prepare(self, info: Record, is_prepared: bool) -> bytes:
        """Returns the answer. A `failover:` client repeats the prepare of a transaction that the
        broker has prepared already, and that one must not be rolled back.
        """
        key = nested(self.marked(info["transaction"]))
        if not is_prepared:
            self._forget(key)
            return self._roll_back(info)
        if state := self._xa.get(key):
            state.close()
        return frames.failure(info, _PREPARED_ALREADY, _XA_EXCEPTION)

    def _refuse_commit(self, info: Record) -> bool:
        self._filter.answers.reply(self._roll_back(info))
        return False

    def _roll_back(self, info: Record) -> bytes:
        """Send a rollback in place of a commit or prepare. Returns the answer for the client."""
        instead = {"operation": TransactionStep.ROLL_BACK, "wants_answer": False}
        transaction = self.marked(info["transaction"])
        self._forward({**info, **instead, "transaction": transaction})
        if is_xa(transaction):
            # The client reads the code, XA_RBROLLBACK, out of the text.
            error = f"{ROLLED_BACK}. xaErrorCode:100", _XA_EXCEPTION
        else:
            # Clients of Jakarta Messaging translate this name. Older ones know no other.
            error = ROLLED_BACK, b"javax.jms.TransactionRolledBackException"
        return frames.failure(info, *error)

    def _ask_for_prepared(self, info: Record) -> None:
        """Keep the command back until the broker has listed its prepared transactions."""
        if len(self._settling) >= MAX_OPEN:
            raise ProtocolError(f"more than {MAX_OPEN} transactions are being settled")
        number = frames.own_command_id()
        self._settling[number] = info
        recover = {"command": number, "wants_answer": True, "operation": TransactionStep.RECOVER}
        self._forward({**info, **recover, "transaction": None})

    def listed(self, frame: bytes) -> bytes:
        """Take the broker's list of prepared transactions. Returns what goes to the client."""
        session = self._filter.session
        info = self._settling.pop(
            int.from_bytes(frame[HEADER_BYTES : HEADER_BYTES + _COMMAND_ID_BYTES], signed=True),
            None,
        )
        if info is None:
            return prepared.shown(session, frame)
        if info["operation"] == TransactionStep.PREPARE:
            return self._refuse_prepare(info, prepared.has_own(session, info["transaction"], frame))
        try:
            transaction = prepared.meant(session, info["transaction"], frame)
        except Denied as denial:
            return frames.failure(info, str(denial))
        self._forward({**info, "transaction": transaction})
        return b""
