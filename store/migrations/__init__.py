"""Alembic migrations. Revisions are numbered in order."""
