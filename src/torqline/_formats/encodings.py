"""Bytes to text, in the encodings in which editors, spreadsheets and shells save it."""

from collections.abc import Sequence

# With every encoding allowed, a lone ° or µ is often taken for a letter of some other alphabet.
NARROW = ("utf-8", "utf-8-sig", "cp1252")
WIDE = ("utf-16", "utf-16-le", "utf-16-be", "utf-32")


def encoding_of(data: bytes, among: Sequence[str] = NARROW + WIDE) -> str:
    """Python's name for the codec. Bytes that are no text count as UTF-8."""
    if data.isascii() and 0 not in data:  # there is nothing to detect, and chardet takes 0.1 s to load
        return "utf-8"
    import chardet

    found = chardet.detect(data, max_bytes=len(data), include_encodings=among, compat_names=False)
    return found["encoding"] or "utf-8"


def decoded(data: bytes, among: Sequence[str] = NARROW) -> str:
    """A byte that the encoding lacks becomes U+FFFD, which is part of no number and no unit."""
    return data.decode(encoding_of(data, among), errors="replace")
