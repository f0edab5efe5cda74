"""An agent's actions as pieces."""

from .local import aadd_actions, add_actions

__all__ = ["aadd_actions", "add_actions"]
