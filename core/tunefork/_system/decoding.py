"""The one place where the bytes of a user's file become text."""

from __future__ import annotations

from pathlib import Path

# Latin-1 takes the five bytes that Windows-1252 leaves undefined, so that any content has a reading.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]
_GZIP_MARK = b"\x1f\x8b"


def decode_text(content: bytes) -> str:
    """The text of a file: in the encoding that its byte-order mark names, else in UTF-8, else in Windows-1252.

    The mark is dropped, and line ends stay as they are. It never raises: a damaged file is for its parser to refuse.
    """
    import charset_normalizer

    # With an empty sample, the library goes by what is valid and not by what looks like prose. Tables and JSON do not
    # look like prose, and by that test it reads some valid UTF-8 as Windows-1252.
    matches = charset_normalizer.from_bytes(
        content, steps=1, chunk_size=0, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    )
    return str(matches.best())


def read_text(path: Path, max_bytes: int) -> str:
    """The text of a file, which may be gzipped, as `decode_text` gives it.

    Raises `OSError` if the file cannot be read or unpacked, and `ValueError` if it unpacks to over `max_bytes`.
    """
    import gzip
    import zlib

    too_large = ValueError(f"larger than the limit of {max_bytes / 2**20:g} MiB of text")
    with path.open("rb") as file:
        if file.peek(2).startswith(_GZIP_MARK):
            try:
                content = gzip.GzipFile(fileobj=file).read(max_bytes + 1)
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                raise OSError(0, str(error)) from None
        elif path.stat().st_size > max_bytes:
            raise too_large
        else:
            content = file.read(max_bytes + 1)
    if len(content) > max_bytes:
        raise too_large
    return decode_text(content)
