"""JSON Schemas of the three files, for completion and checks in editors."""

import json
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from mqgate.config import Settings
from mqgate.config.rules_file import RULES_SECTIONS, RulesFileModel
from mqgate.config.users_file import UsersFile

KINDS = ("settings", "users", "rules")


class _Generator(GenerateJsonSchema):
    """No file holds a null, and defaults are held in another form than they are typed in."""

    def nullable_schema(self, schema: Any) -> dict[str, Any]:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: Any) -> dict[str, Any]:
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def schema_text(kind: str) -> str:
    if kind == "settings":
        schema = Settings.model_json_schema(schema_generator=_Generator)
    else:
        # One file may hold both users and rules.
        schema, users = (
            model.model_json_schema(schema_generator=_Generator)
            for model in (RulesFileModel, UsersFile)
        )
        schema["$defs"] |= users["$defs"]
        schema["properties"] |= users["properties"]
        wanted = ("users",) if kind == "users" else RULES_SECTIONS
        schema["anyOf"] = [{"required": [key]} for key in wanted]
    schema.pop("description", None)
    schema["title"] = f"mqgate {kind}"
    return json.dumps({"$schema": _Generator.schema_dialect, **schema}, indent=2) + "\n"
