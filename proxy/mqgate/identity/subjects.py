"""A certificate's subject as text. Brokers spell one subject differently, and ACLs follow them."""

import re
from typing import TYPE_CHECKING, NamedTuple

from mqgate.identity.der import elements

if TYPE_CHECKING:
    from cryptography import x509

_EMAIL = "1.2.840.113549.1.9.1"
# The attributes that RFC 4514 has no keyword for, by OID: RabbitMQ's keyword, and OpenSSL's.
_KEYWORDS = {
    _EMAIL: ("EMAILADDRESS", "emailAddress"),
    "2.5.4.4": ("SN", "SN"),
    "2.5.4.5": ("SERIALNUMBER", "serialNumber"),
    "2.5.4.12": ("TITLE", "title"),
    "2.5.4.42": ("GIVENNAME", "GN"),
    "2.5.4.43": ("INITIALS", "initials"),
    "2.5.4.44": ("GENERATIONQUALIFIER", "generationQualifier"),
    "2.5.4.65": ("PSEUDONYM", "pseudonym"),
}
_ESCAPED_BY_JAVA = re.compile(r'[,=+<>#;"\\]')
_OUTER_SPACES = re.compile(r"^ +|(?<! ) +\Z")


class Spellings(NamedTuple):
    """Most subjects have one spelling. The examples are for a subject with an e-mail address."""

    plain: str  # 1.2.840.113549.1.9.1=a@b,CN=alice
    kafka: str  # 1.2.840.113549.1.9.1=#1603614062,CN=alice
    rabbitmq: str  # EMAILADDRESS=a@b,CN=alice
    openssl: str  # emailAddress=a@b,CN=alice


def spellings(subject: "x509.Name") -> Spellings:
    from cryptography import x509

    rabbitmq = {x509.ObjectIdentifier(oid): word for oid, (word, _) in _KEYWORDS.items()}
    openssl = {x509.ObjectIdentifier(oid): word for oid, (_, word) in _KEYWORDS.items()}
    return Spellings(
        subject.rfc4514_string(),
        ",".join("+".join(map(_as_java, part)) for part in reversed(subject.rdns)),
        subject.rfc4514_string(rabbitmq),
        subject.rfc4514_string(openssl),
    )


def _as_java(attribute: "x509.NameAttribute[str | bytes]") -> str:
    """As `X500Principal.getName()`, which gives Kafka its principal."""
    from cryptography import x509

    keyword = attribute.rfc4514_attribute_name
    if keyword == attribute.oid.dotted_string:
        (name,) = elements(x509.Name([attribute]).public_bytes())
        (part,) = elements(name.content)
        (pair,) = elements(part.content)
        _oid, value = elements(pair.content)
        return f"{keyword}=#{value.encoded.hex()}"
    text = _ESCAPED_BY_JAVA.sub(r"\\\g<0>", str(attribute.value)).replace("\0", r"\00")
    return f"{keyword}=" + _OUTER_SPACES.sub(lambda spaces: r"\ " * len(spaces[0]), text)
