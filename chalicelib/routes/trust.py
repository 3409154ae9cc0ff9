"""The routes of trust."""
