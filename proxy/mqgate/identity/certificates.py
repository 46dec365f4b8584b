"""Client certificates: mapping one to a user, and checking it again after a reload."""

import re
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING

from mqgate.identity.subjects import Spellings, spellings
from mqgate.identity.users import BadLogin, Directory, User, is_name

if TYPE_CHECKING:
    from cryptography import x509

PARTS = ("cn", "subject", "dns", "email", "uri", "spiffe")
_MAX_CHAIN_LENGTH = 10
_PEM_CRL = re.compile(rb"-----BEGIN X509 CRL-----[^-]*-----END X509 CRL-----")


@dataclass(frozen=True)
class NameMapping:
    """Which field of a certificate holds the user's name."""

    part: str
    pattern: re.Pattern[str] | None = None  # its group, if it has one, is the name
    unlisted: bool = False  # whether a name that no users file has may log in
    named_in_rules: Container[str] = ()  # tells how an unlisted user's subject is spelt

    def user_of(self, certificate: bytes, directory: Directory) -> User:
        names = self.names(certificate, directory)
        if len(names) > 1:
            names = [name for name in names if name in directory.users] or names
        if len(names) != 1:
            count = "more than one" if names else "no"
            raise BadLogin(f"the certificate has {count} {self.part} that could name its user")
        user = directory.users.get(names[0]) or (User(names[0]) if self.unlisted else None)
        if user is None:
            raise BadLogin("the certificate names an unknown user")
        return user

    def names(self, certificate: bytes, directory: Directory) -> list[str]:
        values = _read(certificate, self.part)[0]
        names = self._names_in(values)
        if self.part != "subject":
            return names
        # These are spellings of one name. Take the one that the files use, or else Kafka's.
        # With a pattern take the plain one, so that its group holds text and not hex.
        listed = [name for name in names if name in directory.users]
        ruled = [name for name in names if name in self.named_in_rules]
        default = names if self.pattern else self._names_in([Spellings(*values).kafka])
        return (listed or ruled or default)[:1]

    def _names_in(self, found: Sequence[str]) -> list[str]:
        if self.pattern:
            matches = filter(None, map(self.pattern.fullmatch, found))
            found = tuple(match[match.re.groups] or "" for match in matches)
        return [name for name in dict.fromkeys(found) if is_name(name)]

    def expiry(self, certificate: bytes) -> float:
        return _read(certificate, self.part)[1]


def _parse_errors() -> tuple[type[Exception], ...]:
    """What the library raises for a malformed certificate or CRL, when loading or later."""
    from cryptography import x509

    own = x509.InvalidVersion, x509.DuplicateExtension, x509.UnsupportedGeneralNameType
    return ValueError, TypeError, KeyError, *own


@lru_cache(maxsize=4096)
def _read(der: bytes, part: str) -> tuple[tuple[str, ...], float]:
    from cryptography import x509

    try:
        certificate = x509.load_der_x509_certificate(der)
        return tuple(_values(certificate, part)), certificate.not_valid_after_utc.timestamp()
    except _parse_errors():
        raise BadLogin("the certificate is malformed") from None


def _values(certificate: "x509.Certificate", part: str) -> list[str]:
    from cryptography import x509

    subject = certificate.subject
    if part == "subject":
        return list(spellings(subject))
    if part == "cn":
        return [str(each.value) for each in subject.get_attributes_for_oid(x509.OID_COMMON_NAME)]
    try:
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except x509.ExtensionNotFound:
        return []
    if part == "dns":
        return names.get_values_for_type(x509.DNSName)
    if part == "email":
        return names.get_values_for_type(x509.RFC822Name)
    uris = names.get_values_for_type(x509.UniformResourceIdentifier)
    # An X.509-SVID has exactly one URI.
    return uris if part == "uri" or (len(uris) == 1 and uris[0].startswith("spiffe://")) else []


@dataclass(frozen=True)
class Revocations:
    """What a CRL file says."""

    pem: bytes = field(repr=False)
    serials: frozenset[tuple[str, int]] = field(compare=False, repr=False)  # with their issuers

    @classmethod
    def read(cls, content: bytes) -> "Revocations":
        """One CRL as DER, or any number as PEM. Raises `ValueError`."""
        from cryptography.hazmat.primitives.serialization import Encoding

        lists = _parse_crls(content)
        serials = frozenset((issuer, it.serial_number) for issuer, each in lists for it in each)
        return cls(b"".join(each.public_bytes(Encoding.PEM) for _, each in lists), serials)

    def check_signed_by(self, authorities: bytes) -> None:
        """Raises `ValueError` for a CRL of some other CA, which would revoke nothing."""
        for issuer, each in _parse_crls(self.pem):
            if not any(
                ca.subject == each.issuer and each.is_signature_valid(ca.public_key())  # type: ignore[arg-type]
                for ca in _authorities(authorities)
            ):
                raise ValueError(f"the crl of {issuer} is not signed by a CA in client_ca")


def _parse_crls(content: bytes) -> list[tuple[str, "x509.CertificateRevocationList"]]:
    """The CRLs in a file, each with the name of its issuer."""
    from cryptography import x509

    blocks = _PEM_CRL.findall(content)
    if len(blocks) != content.count(b"-----BEGIN X509 CRL"):
        raise ValueError("the last CRL in the file is cut short")
    try:
        lists = list(map(x509.load_pem_x509_crl, blocks)) or [x509.load_der_x509_crl(content)]
        return [(each.issuer.rfc4514_string(), each) for each in lists]
    except _parse_errors():
        raise ValueError("expected a certificate revocation list, as PEM or DER") from None


@lru_cache(maxsize=16)
def _authorities(pem: bytes) -> list["x509.Certificate"]:
    from cryptography import x509

    return x509.load_pem_x509_certificates(pem)


def check_chain(chain: Sequence[bytes], authorities: bytes, revoked: Revocations | None) -> None:
    """Raises `BadLogin` unless a chain that TLS once verified leads to one of `authorities`
    through no revoked certificate. `chain` starts with the client's own.

    An authority need not be a root. The walk goes on above it, since a CA there may revoke it.
    """
    from cryptography import x509

    if not chain:
        raise BadLogin("the listener requires a client certificate")
    try:
        certificate, *sent = map(x509.load_der_x509_certificate, chain)
        trusted = _authorities(authorities)
        is_trusted = False
        for _ in range(_MAX_CHAIN_LENGTH):
            issuer = certificate.issuer
            if revoked and (issuer.rfc4514_string(), certificate.serial_number) in revoked.serials:
                raise BadLogin("the certificate is revoked")
            if certificate in trusted:
                is_trusted = True
                if issuer == certificate.subject:
                    break
            signers = (each for each in (*trusted, *sent) if _signed(each, certificate, sent))
            if (signer := next(signers, None)) is None:
                break
            certificate = signer
    except _parse_errors():
        raise BadLogin("the certificate is malformed") from None
    if not is_trusted:
        raise BadLogin("the certificate's CA is no longer in client_ca")


def _signed(
    ca: "x509.Certificate", certificate: "x509.Certificate", verified: Sequence["x509.Certificate"]
) -> bool:
    from cryptography.exceptions import InvalidSignature

    if ca.subject != certificate.issuer or ca == certificate:
        return False
    if ca in verified:
        return True  # TLS has checked that signature
    try:
        certificate.verify_directly_issued_by(ca)
    except (InvalidSignature, ValueError, TypeError):
        return False
    return True
