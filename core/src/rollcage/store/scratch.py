"""Tables that grow with a run. SQLite keeps a small cache of them in memory, and the rest on disk."""

import sqlite3


def scratch_database(table: str) -> sqlite3.Connection:
    """A database with one table. Its file has no name, so not even `kill -9` leaves it behind."""
    database = sqlite3.connect("", check_same_thread=False)
    database.executescript(f"PRAGMA journal_mode = OFF; PRAGMA cache_size = -4096; CREATE TABLE {table}")
    return database


def as_blob(key: str) -> bytes:
    """SQLite's text cannot hold half a surrogate pair."""
    return key.encode(errors="surrogatepass")
