"""Configured operators and the one-call functions."""
