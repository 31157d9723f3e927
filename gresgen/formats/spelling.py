"""Find the word that a mistyped one stands for."""

from collections.abc import Iterable

# No key or word is longer, so a longer text need not be compared whole.
MAX_LENGTH = 60


def one_slip_from(text: str, words: Iterable[str]) -> str | None:
    """The word that equals the text, or differs from it by one letter or by two that are swapped."""
    near = _without_one_letter(text[:MAX_LENGTH])
    return next((word for word in words if abs(len(word) - len(text)) < 2 and near & _without_one_letter(word)), None)


def closest(text: str, words: Iterable[str]) -> str | None:
    """The word that is most like the text, if any is much like it."""
    import difflib

    return next(iter(difflib.get_close_matches(text[:MAX_LENGTH], words, 1, 0.8)), None)


def _without_one_letter(text: str) -> set[str]:
    return {text[:at] + text[at + 1 :] for at in range(len(text) + 1)}
