"""The owner's mark that mqgate adds to client ids and XA ids on their way to the broker.

The broker stores the mark with the subscription or transaction, and it depends on nothing but the
user's name. So ownership needs no state in mqgate, and holds across restarts and replicas.
"""

import hashlib
import re
from urllib.parse import quote

# The JDBC store has 250 characters for a client id, and 43 bytes to spare in the longest XA id.
_MAX_NAME_LENGTH = 64
_DIGEST_BYTES = 16
MARK_START = "mqgate/"
_CLIENT_ID_MARK = re.compile(f"{MARK_START}[^/]+/".encode())
_BRANCH_TAG = b"/mqgate/"
_BRANCH_MARK_BYTES = len(_BRANCH_TAG) + _DIGEST_BYTES


def digest(user: str) -> bytes:
    return hashlib.sha256(user.encode()).digest()[:_DIGEST_BYTES]


def client_id_mark(user: str) -> bytes:
    """What goes in front of a client id, such as `mqgate/alice/`."""
    name = quote(user, safe="@")
    if len(name) > _MAX_NAME_LENGTH:
        name = f"#{digest(user).hex()}"
    return f"{MARK_START}{name}/".encode()


def split_client_id(client_id: bytes) -> tuple[bytes, bytes]:
    """Its mark, which is empty if it has none, and the rest."""
    end = mark.end() if (mark := _CLIENT_ID_MARK.match(client_id)) else 0
    return client_id[:end], client_id[end:]


def is_digest(mark: bytes) -> bool:
    """Whether it has a digest for a name, as every MQTT client's has (see `protocols.mqtt`)."""
    return mark.startswith(f"{MARK_START}#".encode())


def branch_mark(user: str) -> bytes:
    """What goes behind the branch qualifier of an XA id."""
    return _BRANCH_TAG + digest(user)


def split_branch(branch: bytes) -> tuple[bytes, bytes]:
    """Its mark, which is empty if it has none, and the rest."""
    mark = branch[-_BRANCH_MARK_BYTES:]
    if len(mark) == _BRANCH_MARK_BYTES and mark.startswith(_BRANCH_TAG):
        return mark, branch[:-_BRANCH_MARK_BYTES]
    return b"", branch
