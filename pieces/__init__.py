"""The catalog and every node type."""
