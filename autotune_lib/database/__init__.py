"""Tuning records and their SQLite file."""
