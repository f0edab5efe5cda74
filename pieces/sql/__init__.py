"""Queries on Postgres and SQLite."""
