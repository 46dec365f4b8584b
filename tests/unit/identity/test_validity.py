"""A certificate is overdue for renewal by its own lifetime."""

from datetime import UTC, datetime, timedelta

import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from mqgate.doctor.tls import of_broker
from mqgate.identity.validity import renewal_deadline

HOUR, DAY = timedelta(hours=1), timedelta(days=1)


def issued(life, left):
    end = datetime.now(UTC) + left
    return trustme.CA().issue_cert("mq", not_before=end - life, not_after=end).cert_chain_pems[0]


def is_alerted(pem):
    return renewal_deadline(pem) < datetime.now(UTC).timestamp()


@pytest.mark.parametrize(
    ("life", "left", "doctor", "alerted"),
    [
        (HOUR, HOUR / 2, "ok", False),
        (HOUR, HOUR / 6, "warning", True),
        (DAY, 8 * HOUR, "ok", False),
        (90 * DAY, 29 * DAY, "ok", False),
        (90 * DAY, 13 * DAY, "warning", True),
        (3650 * DAY, 31 * DAY, "ok", False),
        (3650 * DAY, 29 * DAY, "warning", False),
        (HOUR, -HOUR, "problem", True),
    ],
)
def test_notice_is_a_share_of_the_lifetime(life, left, doctor, alerted):
    pem = issued(life, left).bytes()
    der = x509.load_pem_x509_certificate(pem).public_bytes(Encoding.DER)
    assert (of_broker(der).level, is_alerted(pem)) == (doctor, alerted)


def test_a_fresh_certificate_does_not_hide_an_overdue_ca_that_outlives_it():
    assert is_alerted(issued(DAY, 20 * HOUR).bytes() + issued(365 * DAY, 5 * DAY).bytes())
