"""Users' names and values as they appear in messages."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import pyarrow as pa

from ferrule.errors import FerruleError, InputError


def printable(text: str) -> str:
    """Spell out control characters, so that a terminal does not act on them."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def redacted(text: str) -> str:
    """Without the credentials, signatures and settings that URLs in it may hold."""
    text = re.sub(r"(\b(?!hf:)\w+://)[^/:@\s]+(?::[^@\s]*)?@", r"\1", text)
    return re.sub(r"(\w://[^\s?]*(?:\?[^\s?=]*)*?)\?[\w-]+=[^\s'\"]*", r"\1", text)


def store_fault(error: BaseException) -> str | None:
    """What an object store, or the way to it, did wrong; None for any other error."""
    said = re.search(r"AWS Error.*|google::cloud::Status.*", str(error))
    if said is None and type(error) is not ConnectionError:
        return None
    detail = redacted(said[0] if said else str(error).strip().partition("\n")[0])
    refused = re.search(r"(?i)denied|forbidden|unauth|signature|accesskey|\b40[13]\b", detail)
    advice = "the credentials, and what they allow" if refused else "the URL and the connection"
    return f"{printable(detail[:300]).rstrip('.')}. Check {advice}"


def quoted(text: str, most: int = 60) -> str:
    return repr(text if len(text) <= most else text[:most] + "…")


def listing(items: Iterable[str], most: int = 12) -> str:
    shown = list(items)
    if len(shown) > most:
        shown = [*shown[: most - 1], f"… {shown[-1]} ({len(shown):,} in all)"]
    return ", ".join(shown) or "none"


def names(columns: Iterable[str]) -> str:
    return listing(map(quoted, columns))


@contextmanager
def reading(name: str, verb: str = "read") -> Iterator[None]:
    """Turn what a library says about damaged input into an error that names the input."""
    try:
        yield
    except FerruleError:
        raise
    except (pa.ArrowException, OSError, EOFError, UnicodeError) as error:
        if fault := store_fault(error):
            raise InputError(f"Cannot {verb} {name}: {fault}.") from None  # It may quote a secret.
        if isinstance(error, OSError) and error.errno and error.strerror:
            raise InputError(f"Cannot {verb} {name}: {printable(error.strerror)}.") from error
        detail = printable(redacted(str(error).strip().partition("\n")[0])[:200]).rstrip(".")
        advice = "If it is damaged or cut off, copy or write it again"
        raise InputError(f"Cannot {verb} {name}: {detail}. {advice}.") from error
