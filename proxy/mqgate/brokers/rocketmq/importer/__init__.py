"""RocketMQ's users and ACLs: plain_acl.yml of ACL 1.0, and the tables or JSON of ACL 2.0."""

import re
from collections.abc import Sequence
from pathlib import Path

from mqgate.brokers.rocketmq.importer import acl1, acl2
from mqgate.brokers.rocketmq.importer.model import Accounts
from mqgate.brokers.rocketmq.importer.rules import translate
from mqgate.config.imported import Imported, read_text

_TABLE = re.compile(r"^\s*#(UserName\s+#Password|Subject\s+#PolicyType)", re.MULTILINE | re.I)


def convert(paths: Sequence[Path]) -> Imported:
    accounts = Accounts()
    for path in paths:
        text = read_text(path)
        if _TABLE.search(text):
            acl2.read_tables(str(path), text, accounts)
        elif text.lstrip().startswith(("[", "{")) and '"accessKey"' not in text:
            acl2.read_json(str(path), text, accounts)
        else:
            acl1.read(str(path), text, accounts)
    return translate(accounts)
