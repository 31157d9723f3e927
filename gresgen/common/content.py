"""A file's content as text and as a digest."""

import hashlib


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def to_text(content: bytes) -> str:
    """A site's file may be in any encoding, and must come back byte for byte."""
    return content.decode("utf-8", "surrogateescape")


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
