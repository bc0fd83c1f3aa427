"""Heuristic tables: their format, and looking a problem up in them."""

from tuner.tables.lookup import Choice, TableSource, choices, forget_tables

__all__ = ["Choice", "TableSource", "choices", "forget_tables"]
