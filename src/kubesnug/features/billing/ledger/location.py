"""Where the ledger is. No message here repeats a URL, which may hold a password."""

import os
import re
from pathlib import Path

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from kubesnug.core.errors import InputError

VARIABLE = "KUBESNUG_LEDGER"
FILE = "ledger.sqlite"


def locate(state_dir: Path, flag: str | None = None, setting: str = "") -> URL:
    """The flag, then the variable, then the setting, then the state folder."""
    text = (flag or os.environ.get(VARIABLE) or setting).strip()
    if not re.search(r"://|^(postgres(ql)?|jdbc):|(^|\s)(host|dbname|password)\s*=|:.*@", text, re.IGNORECASE):
        return _file(Path(text).expanduser() if text else state_dir / FILE)
    problem = InputError(
        "the ledger", "give a file, or a URL such as postgresql://user:password@host/database, percent-encoded"
    )
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        raise problem from None
    scheme = url.drivername.lower().partition("+")[0]
    if scheme == "sqlite" and url.database:
        return _file(Path(url.database))
    # A second @ means that a part of the password would be taken for the host, which errors show.
    if scheme not in ("postgres", "postgresql") or text.count("@") > bool(url.username or url.password):
        raise problem
    return url.set(drivername="postgresql+psycopg")


def public(url: URL) -> str:
    if url.drivername == "sqlite":
        return str(url.database)
    return URL.create("postgresql", host=url.host, port=url.port, database=url.database).render_as_string()


def _file(path: Path) -> URL:
    return URL.create("sqlite", database=str(path.absolute()))
