"""A short way to write message schemas in Kafka's JSON form."""

from collections.abc import Sequence
from typing import Any

Json = dict[str, Any]


def field(name: str, kind: str, *fields: Json, since: int = 0, default: str = "") -> Json:
    """A kind that ends in `?` may be null, and is by default."""
    json: Json = {"name": name, "type": kind.rstrip("?"), "versions": f"{since}+"}
    if kind.endswith("?"):
        json["nullableVersions"], default = "0+", "null"
    return {**json, "default": default, **({"fields": fields} if fields else {})}


def api(
    name: str, key: int, versions: str, request: Sequence[Json], response: Sequence[Json]
) -> dict[str, Json]:
    """The two schemas of an API whose versions are all flexible, by their names."""
    common = {"apiKey": key, "validVersions": versions, "flexibleVersions": "0+"}
    return {
        f"{name}Request": {**common, "fields": request},
        f"{name}Response": {**common, "fields": response},
    }


THROTTLE_TIME = field("ThrottleTimeMs", "int32")
OUTCOME = (field("ErrorCode", "int16"), field("ErrorMessage", "string?"))
AUTHORIZED_OPERATIONS = field("AuthorizedOperations", "int32", default=str(-(2**31)))
