"""A toy broker and its protocol: the least that a new broker needs, with no edit to mqgate.

    spec.py      what the core knows about the broker
    frontend.py  the login, the readiness probe and `doctor`
    filter.py    the checks on a logged-in connection
    site/        what installing this as a package would leave: the entry point that names the spec
    broker.py    the broker itself, and a client, for tests
    install.py   puts site/ on the path, for tests

The protocol is `line`. Each command is one line, and gets `OK` or `ERR reason`, in order.

    LOGIN user password    the first command; mqgate sends the client's account to the broker
    PUT queue text         needs `write` on the queue
    DEL queue              needs `delete`, and is logged as a change
    SUB queue              needs `read`; the broker then sends `MSG queue text` for each message

The broker reads queue names in any letter case, so the rules are asked in lower case.
"""
