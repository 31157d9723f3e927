"""The errors that reach users as one message."""


class GresgenError(Exception):
    """The command could not do its job. The message names the file, the field or line, and the cause."""


def printable(text: str) -> str:
    """Text from a node or a file, with line breaks and terminal controls shown as escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
