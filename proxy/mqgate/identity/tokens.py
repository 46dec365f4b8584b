"""JSON Web Tokens: an issuer's keys, and the user that a signed token stands for."""

import json
import math
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from mqgate.identity.users import BadLogin, Directory, User, VerifiedToken, is_name

MAX_TOKEN_BYTES = 32 * 1024
# For an issuer whose clock runs ahead. An expiry gets no such grace.
_CLOCK_SKEW_SECONDS = 60
_MAX_LIFE_SECONDS = 10 * 365 * 86400
_MIN_RSA_BITS = 2048
_JWT_SYNTAX = re.compile(rb"e[\w-]+\.e[\w-]+\.[\w-]*")
# Signatures only. With a shared secret, whoever can check a token could also forge one.
_ALGORITHMS = {
    "RSA": ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"),
    "P-256": ("ES256",),
    "P-384": ("ES384",),
    "P-521": ("ES512",),
    "Ed25519": ("EdDSA",),
    "Ed448": ("EdDSA",),
}
_PUBLIC_PARTS = ("kty", "crv", "n", "e", "x", "y")
_SCOPE_CLAIMS = ("scope", "scp")  # which OAuth defines as separated by spaces
_USUAL_SEPARATORS = re.compile(r"[,;|]|\s")


class UnknownKey(BadLogin):
    """The issuer may have begun to sign with a key that mqgate has yet to fetch."""

    def __init__(self) -> None:
        super().__init__("the token's key is not in the issuer's JWKS")


class SigningKey:
    """One entry of a JWKS. Raises `ValueError` for one that cannot check a signature."""

    def __init__(self, jwk: Mapping[str, Any]) -> None:
        import jwt

        family = _ALGORITHMS.get(str(jwk.get("crv", jwk.get("kty"))), ())
        self.algorithms = [each for each in family if jwk.get("alg", each) == each]
        if not self.algorithms or jwk.get("use", "sig") != "sig":
            raise ValueError("not a public key for signatures")
        public = {part: jwk[part] for part in _PUBLIC_PARTS if part in jwk}
        try:
            self.public = jwt.PyJWK(public, self.algorithms[0]).key
        except (jwt.PyJWTError, TypeError) as error:
            raise ValueError("a malformed key") from error
        if jwk["kty"] == "RSA" and self.public.key_size < _MIN_RSA_BITS:
            raise ValueError("an RSA key that is too short")
        self.id = jwk.get("kid")
        self.material = json.dumps(public)
        self._jwk = {**public, **{part: jwk[part] for part in ("kid", "alg") if part in jwk}}

    def __reduce__(self) -> tuple[type["SigningKey"], tuple[object, ...]]:
        return SigningKey, (self._jwk,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SigningKey) and self._jwk == other._jwk

    def __hash__(self) -> int:
        return hash(self.material)


def read_keys(content: bytes) -> tuple[SigningKey, ...]:
    """The usable keys of a JWKS. Raises `ValueError`. `{"keys": []}` withdraws every key."""
    try:
        entries = json.loads(content)["keys"]
    except (ValueError, LookupError, TypeError, RecursionError):
        entries = None
    if not isinstance(entries, list) or not all(isinstance(each, dict) for each in entries):
        raise ValueError('expected a JWKS, which is JSON of the form {"keys": [...]}')
    keys = []
    for entry in entries:
        try:
            keys.append(SigningKey(entry))
        except ValueError:
            continue  # issuers publish their encryption keys in the same set
    if entries and not keys:
        raise ValueError("the JWKS has no signing key: RSA of 2048 bits or more, EC or EdDSA")
    return tuple(keys)


@dataclass(frozen=True)
class Issuer:
    name: str
    audiences: tuple[str, ...]
    keys: tuple[SigningKey, ...] = field(repr=False)
    user_claim: str = "sub"
    groups_claim: str = "groups"
    groups_separator: str | None = None
    prefix: str = ""
    same_people: bool = False
    listeners: tuple[str, ...] = ()  # empty means all
    foreign_prefixes: tuple[str, ...] = ()  # other issuers' prefixes, which its tokens may not use

    def verify(self, token: bytes) -> VerifiedToken:
        """Raises `BadLogin`, which never quotes the token."""
        import jwt

        try:
            return self._verify(token)
        except (jwt.PyJWTError, ValueError, TypeError, OverflowError, RecursionError):
            raise BadLogin("the token is malformed") from None

    def lacks_key_of(self, token: bytes) -> bool:
        import jwt

        try:
            return not self._keys_for(token)
        except (jwt.PyJWTError, ValueError, RecursionError):
            return False  # `verify` says what is wrong

    def _keys_for(self, token: bytes) -> list[SigningKey]:
        import jwt

        wanted = jwt.get_unverified_header(token).get("kid")
        return [key for key in self.keys if wanted in (None, key.id) or not key.id]

    def _verify(self, token: bytes) -> VerifiedToken:
        import jwt

        keys = self._keys_for(token)
        if not keys:
            raise UnknownKey
        for key in keys:
            try:
                claims = jwt.decode(
                    token,
                    key.public,
                    key.algorithms,
                    {
                        "require": ["iss", "exp"],
                        "verify_aud": False,
                        "verify_sub": False,
                        "verify_jti": False,
                    },
                    issuer=self.name,
                    leeway=_CLOCK_SKEW_SECONDS,
                )
            except (jwt.InvalidSignatureError, jwt.InvalidAlgorithmError):
                continue
            except jwt.ExpiredSignatureError:
                raise BadLogin("the token has expired") from None
            except jwt.ImmatureSignatureError:
                raise BadLogin("the token is not valid yet") from None
            except jwt.MissingRequiredClaimError as error:
                raise BadLogin(f"the token has no `{error.claim}`") from None
            self._check_audience(claims)
            return VerifiedToken(self.name, key.material, claims, _expiry(claims["exp"]))
        raise BadLogin("the token is not signed by the issuer's key")

    def _check_audience(self, claims: Mapping[str, Any]) -> None:
        """Cognito's access tokens have no `aud`. Their `client_id` stands in for it."""
        found = claims.get("aud")
        if found is None and (found := claims.get("client_id")) is None:
            raise BadLogin("the token has no `aud`, and no `client_id` in its place")
        named = found if isinstance(found, list) else [found]
        if not any(each in named for each in self.audiences):
            raise BadLogin("the token is for another audience")

    def name_in(self, grant: VerifiedToken) -> str:
        name = _claim(grant.claims, self.user_claim)
        if not isinstance(name, str) or not name or not is_name(self.prefix + name):
            raise BadLogin(f"the token has no user name in `{self.user_claim}`")
        if self.user_claim == "email" and grant.claims.get("email_verified") in (False, "false"):
            raise BadLogin("the token's email address is not verified")
        return self.prefix + name

    def user_of(self, grant: VerifiedToken, directory: Directory) -> User:
        """The user of a verified token under these settings. The signature is not checked."""
        if all(key.material != grant.key for key in self.keys):
            raise BadLogin("the token's key was withdrawn")
        self._check_audience(grant.claims)
        name = self.name_in(grant)
        groups = frozenset(self.prefix + group for group in self._groups(grant.claims))
        if any(each.startswith(self.foreign_prefixes) for each in (name, *groups)):
            raise BadLogin("the token names a user or group of another issuer")
        local = directory.users.get(name)
        if local is None:
            return User(name, groups)
        if not self.same_people:
            raise BadLogin("the token names a user of the users files, and same_people is not set")
        return replace(local, groups=local.groups | groups)

    def _groups(self, claims: Mapping[str, Any]) -> list[str]:
        """Raises `BadLogin` if they are ambiguous, since a missed group could skip a deny."""
        path = self.groups_claim
        found = _claim(claims, path)
        if _held_elsewhere(claims, path, absent=found is None):
            raise BadLogin(
                "the token's groups are held elsewhere: have the issuer put them all in the token,"
                " or set `groups_claim` to a claim that it does send, such as `roles`"
            )
        if found is None:
            return []  # issuers leave out an empty list
        if isinstance(found, str) and found.lstrip().startswith(("[", "{")):
            raise BadLogin(f"the token's `{path}` is JSON inside text: have the issuer send a list")
        texts = [found] if isinstance(found, str) else found
        if not isinstance(texts, list) or not all(type(each) is str for each in texts):
            raise BadLogin(f"the token's `{path}` is not a list of names")
        if self.groups_separator:
            texts = [part.strip() for text in texts for part in text.split(self.groups_separator)]
        elif isinstance(found, str) and path in _SCOPE_CLAIMS:
            texts = found.split()
        elif isinstance(found, str) and (marks := _USUAL_SEPARATORS.findall(found)):
            mark = json.dumps(min(marks, key=str.isspace))
            raise BadLogin(
                f"the token's `{path}` could be one group or several: write `groups_separator:"
                f" {mark}` for several, or name a separator that no group's name holds"
            )
        return list(filter(None, texts))


def _held_elsewhere(claims: Mapping[str, Any], path: str, *, absent: bool) -> bool:
    """Whether the token says that the issuer left groups out, as Entra ID does with a long list."""
    elsewhere = claims.get("_claim_names")
    names = [*elsewhere] if isinstance(elsewhere, dict) else []
    if claims.get("hasgroups") not in (None, False, "false") or "groups:src1" in claims:
        names.append("groups")
    # Entra ID can be set to send groups under another name, such as `roles`, but not as scopes.
    if absent and "groups" in names and path not in _SCOPE_CLAIMS:
        return True
    return any(f"{path}.".startswith(f"{name}.") for name in names)


def _claim(claims: Mapping[str, Any], path: str) -> Any:
    """The value at a path such as `realm_access.roles`, or None. `BadLogin` if ambiguous."""
    found = dict(_matching_claims(claims, path, ()))
    values = [value for keys, value in found.items() if ".".join(keys) == path]
    if found and not values:
        spelling = ".".join(next(iter(found)))
        raise BadLogin(f"the token has no `{path}`: write `{spelling}`, as the token spells it")
    if any(value != values[0] for value in values):
        raise BadLogin(f"two of the token's claims fit `{path}`: have the issuer send only one")
    return values[0] if values else None


def _matching_claims(
    claims: Mapping[str, Any], path: str, above: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each claim that `path` names in any letter case, with the keys that lead to it.

    A key may itself hold dots, as in `{"kubernetes.io": {"namespace": …}}`.
    """
    for key, value in claims.items():
        keys = (*above, key)
        if value is None:
            continue
        if path.lower() == key.lower():
            yield keys, value
        elif path.lower().startswith(f"{key.lower()}."):
            if isinstance(value, dict):
                yield from _matching_claims(value, path[len(key) + 1 :], keys)
            elif value and path not in claims:
                raise BadLogin(
                    f"the token's `{'.'.join(keys)}` is not an object: name a claim that it has"
                )


def _expiry(claim: object) -> float:
    if not isinstance(claim, int | float) or not math.isfinite(claim):
        raise BadLogin("the token is malformed")
    if claim <= time.time():
        raise BadLogin("the token has expired")
    return min(claim, time.time() + _MAX_LIFE_SECONDS)


def issuer_of(token: bytes, issuers: Sequence[Issuer]) -> Issuer | None:
    """Which of these the token claims to come from. None if it is not a JWT of theirs."""
    if not issuers or len(token) > MAX_TOKEN_BYTES or not _JWT_SYNTAX.fullmatch(token):
        return None
    import jwt

    try:
        claimed = json.loads(jwt.utils.base64url_decode(token.split(b".")[1])).get("iss")
    except (ValueError, AttributeError, RecursionError):
        return None
    return next((issuer for issuer in issuers if issuer.name == claimed), None)
