"""The parts of `rabbitmqctl export_definitions` that bear on access."""

from json import JSONDecodeError
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from mqgate.brokers.rabbitmq.importer.lenient_json import parse_json
from mqgate.config.imported import read_text
from mqgate.diagnostics import ConfigError, Diagnostic, Origin


def _tags(tags: object) -> object:
    """Before 3.9 they were one string."""
    return tags.replace(",", " ").split() if isinstance(tags, str) else tags


class ExportedUser(BaseModel):
    name: str
    password: str | None = Field(None, repr=False)
    password_hash: str | None = Field(None, repr=False)
    hashing_algorithm: str | None = None
    tags: Annotated[list[str], BeforeValidator(_tags)] = []
    limits: dict[str, Any] | list[Any] = {}


class Permission(BaseModel):
    user: str
    vhost: str
    configure: str
    write: str
    read: str


class TopicPermission(BaseModel):
    user: str
    vhost: str
    exchange: str
    write: str
    read: str


class Exchange(BaseModel):
    name: str
    vhost: str | None = None  # left out in the export of one vhost
    type: str


class Parameter(BaseModel):
    name: str
    value: Any = Field(None, repr=False)


class Definitions(BaseModel):
    rabbit_version: str | None = None
    users: list[ExportedUser] = []
    permissions: list[Permission] = []
    topic_permissions: list[TopicPermission] = []
    exchanges: list[Exchange] = []
    global_parameters: list[Parameter] = []

    @property
    def is_about_access(self) -> bool:
        return bool(self.model_fields_set & {"users", "permissions", "topic_permissions"})


def read_definitions(path: Path) -> Definitions:
    whole = Origin(str(path))
    try:
        definitions = Definitions.model_validate(parse_json(read_text(path)))
    except JSONDecodeError as error:
        raise ConfigError(
            Diagnostic(Origin(str(path), error.lineno), f"not JSON: {error.msg}")
        ) from None
    except ValidationError as error:
        causes = [
            f"{'.'.join(map(str, each['loc'])) or 'the file'}: {each['msg']}"
            for each in error.errors(include_input=False)[:20]
        ]
        raise ConfigError(*(Diagnostic(whole, cause) for cause in causes)) from None
    except (RecursionError, ValueError):
        raise ConfigError(
            Diagnostic(whole, "the JSON nests too deeply or has a huge number")
        ) from None
    return definitions
