"""`skyless triggers`."""

import click


@click.group()
def triggers() -> None:
    """Manage triggers."""
