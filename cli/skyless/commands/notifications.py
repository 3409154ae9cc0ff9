"""`skyless notifications`."""

import click


@click.group()
def notifications() -> None:
    """Manage notifications."""
