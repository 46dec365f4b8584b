"""The shortcuts for signatures and replies agree with the plain way."""

import json

from hypothesis import given
from hypothesis import strategies as st

from mqgate.protocols.rocketmq.remoting import signing, wire
from tests.rocketmq.clients.raw import frames, packed, signature

POSING = '},"flag":1,"language":"JAVA","opaque":9,'
texts = st.text(max_size=20) | st.just(POSING)
opaques = st.integers(-(2**31), 2**31 - 1)


@given(st.text(min_size=1, max_size=90), st.dictionaries(texts, texts, max_size=4), st.binary())
def test_a_signature_is_hmac_sha1(secret, fields, body):
    request = wire.Command(10, {**fields, "Signature": signature(fields, body, secret)}, body)
    verifies = signing.take_signature(request)
    assert verifies(secret.encode())
    assert not verifies(b"x" + secret.encode())


@given(st.dictionaries(texts, texts, max_size=3), st.binary(), st.integers(1, 2**31 - 1), opaques)
def test_renumbering_a_reply_changes_nothing_else(fields, body, ours, theirs):
    header = {"code": 0, "extFields": fields, "flag": 1, "language": "JAVA", "opaque": ours}
    frame = packed(json.dumps(header, separators=(",", ":")).encode(), body)
    found = wire.opaque_of_success(b"before" + frame + b"after", 6)
    assert bool(found) == all("}" not in text for pair in fields.items() for text in pair)
    if found:
        assert int(found[1]) == ours
        renumbered = wire.renumbered(found, 6 + len(frame), theirs)
        assert frames(renumbered) == [frames(frame)[0]._replace(opaque=theirs)]
