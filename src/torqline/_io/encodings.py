"""The encodings in which editors and spreadsheets save text."""

import codecs

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def wide_encoding(start: bytes) -> str | None:
    """UTF-16 or UTF-32, if a file that starts with these bytes is in one. UTF-16 may come without its mark."""
    if marked := [name for mark, name in _MARKS if start.startswith(mark)]:
        return marked[0]
    if start[:4].count(0) == 2 and start[:4].strip(b"\0").count(0) == 1:
        return "utf-16-be" if start[0] == 0 else "utf-16-le"
    return None


def decoded(data: bytes, encoding: str = "utf-8") -> str:
    """In `encoding` if the bytes allow it, and else in Windows' Western one."""
    try:
        return data.decode(encoding)
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")
