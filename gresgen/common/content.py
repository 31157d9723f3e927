"""A file's content as text and as a digest."""

import hashlib


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def to_text(content: bytes) -> str:
    """Decode so that to_bytes gives the same bytes back, whatever the encoding of a site's file."""
    return content.decode("utf-8", "surrogateescape")


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
