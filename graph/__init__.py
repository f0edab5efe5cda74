"""The workflow model, expressions, checker and walker. No I/O and no Prefect."""
