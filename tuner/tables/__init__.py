"""Heuristic tables: their format, and looking a problem up in them."""

from tuner.tables.files import TableError, read_table
from tuner.tables.guide import Choice
from tuner.tables.lookup import choices, table_timings
from tuner.tables.shelf import TableSource, forget_tables, user_table_path
from tuner.tables.table import Entry, Table, are_siblings

__all__ = [
    "Choice",
    "Entry",
    "Table",
    "TableError",
    "TableSource",
    "are_siblings",
    "choices",
    "forget_tables",
    "read_table",
    "table_timings",
    "user_table_path",
]
