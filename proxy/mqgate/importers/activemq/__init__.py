"""ActiveMQ's activemq.xml, with the JAAS and property files beside it."""

from collections.abc import Sequence
from pathlib import Path

from mqgate.importers.activemq.authorization import read_rules
from mqgate.importers.activemq.logins import read_logins
from mqgate.importers.activemq.source import Source, children, tag
from mqgate.importers.result import Imported

_LOGIN_PLUGINS = (
    "simpleAuthenticationPlugin",
    "jaasAuthenticationPlugin",
    "jaasDualAuthenticationPlugin",
)


def convert(paths: Sequence[Path]) -> Imported:
    source = Source(paths)
    imported = Imported(notes=source.notes)
    plugins = [plugin for holder in children(source.broker, "plugins") for plugin in holder]
    logins = [plugin for plugin in plugins if tag(plugin) in _LOGIN_PLUGINS]
    maps = [plugin for plugin in plugins if tag(plugin) == "authorizationPlugin"]
    others = [plugin for plugin in plugins if plugin not in logins + maps]
    if len(logins) > 1 or len(maps) > 1:
        raise source.error("two authentication or two authorization plugins cannot be combined")
    for plugin in others:
        source.note(
            f"the plugin {plugin.get('class', tag(plugin))} was not carried over;"
            " if it restricts clients, add rules that do the same"
        )

    anonymous = None
    if logins:
        imported.users, anonymous = read_logins(source, logins[0])
    else:
        source.note("there is no simple or JAAS authentication plugin, so there are no users")
    if anonymous:
        source.note(f"set `anonymous: {anonymous}` on each listener to admit clients with no login")

    if maps or (logins and not others):
        imported.rules = read_rules(source, maps[0] if maps else None, anonymous)
    else:
        source.note("there is no authorization plugin, so no rules were written")
    if source.broker.get("populateJMSXUserID", "").lower() == "true":
        source.note("remove populateJMSXUserID from the broker, or it stamps the service account")
    return imported
