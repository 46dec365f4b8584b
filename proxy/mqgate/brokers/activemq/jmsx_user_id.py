"""Finds texts that a consumer could read as JMSXUserID, which mqgate sets to the real user.

The broker writes a message's texts into STOMP headers. It escapes no name, and for STOMP 1.0 no
value. It also reads overlong UTF-8, which has two more spellings of each ASCII character.
"""

FORGERY = "a header holds JMSXUserID and a line break"

_LINE_BREAKS = (b"\n", b"\r", b"\xc0\x8a", b"\xc0\x8d", b"\xe0\x80")


def may_name(text: bytes) -> bool:
    """Whether `text` may hold "JMSXUserID", in plain or in overlong UTF-8."""
    if text.find(b"JMSXUserID") >= 0:  # much quicker than `in`, which first tries for an integer
        return True
    return not text.isascii() and (b"\xc1" in text or b"\xe0\x81" in text)


def may_add_line(value: bytes) -> bool:
    return may_name(value) and any(each in value for each in _LINE_BREAKS)
