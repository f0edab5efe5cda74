"""Dagwright: plain English in, a checked graph out, run as a Prefect flow."""
