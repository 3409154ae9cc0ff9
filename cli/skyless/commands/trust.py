"""`skyless trust`."""

import click


@click.group()
def trust() -> None:
    """Manage trust."""
