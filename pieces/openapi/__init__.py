"""The operations of an OpenAPI description as pieces."""
