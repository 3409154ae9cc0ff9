"""`storage`."""

import sys
from fnmatch import fnmatchcase

import click

from skyless.commands import options
from skyless.commands.output import Row, ago, print_json, print_table
from skyless.commands.prompt import confirm
from skyless.commands.waiting import detachable
from skyless.sdk import named_storage as api
from skyless.sdk.clusters import is_glob
from skyless.sdk.results import get
from skyless.sdk.terminal import Spinner, say, warn
from skyless.spec.errors import ApiServerConnectionError, SkylessError
from skyless.spec.wire.storage import StorageView

_COMMAND_LENGTH = 35


@click.group()
def storage() -> None:
    """List and delete the named storage that tasks have used."""


@storage.command("ls")
@click.option("-v", "--verbose", is_flag=True, help="Show every column, and whole commands.")
@options.unused_config_option
@options.output_option
def list_(verbose: bool, output: str) -> None:
    """List named storage."""
    found = get(api.storage_ls())
    if output == "json":
        print_json(found)
    elif found:
        print_table([_row(each, verbose) for each in found])
        for each in (each for each in found if each.problem):
            warn(f"{each.name} is not deleted yet: {each.problem}")
    else:
        say("There is no named storage. A task makes one with a `name` in its file_mounts.")


def _row(view: StorageView, verbose: bool) -> Row:
    command = view.last_use or ""
    row: Row = {
        "NAME": view.name,
        "UPDATED": ago(view.launched_at),
        "STORE": ", ".join(view.store),
        "COMMAND": command if verbose or len(command) <= _COMMAND_LENGTH else command[: _COMMAND_LENGTH - 3] + "...",
        "STATUS": view.status.value,
    }
    made = "Skyless" if view.created_by_skyless else "someone else"
    more = {"OWNER": view.owner, "MADE BY": made, "PERSISTENT": "yes" if view.persistent else "no"}
    return {**row, **more, "LOCATION": view.location} if verbose else row


@storage.command()
@click.argument("names", nargs=-1)
@click.option("-a", "--all", "everything", is_flag=True, help="Delete all named storage.")
@click.option("--forget", is_flag=True, help="Only take it off the list, and leave its bucket as it is.")
@options.yes_option
@options.async_option
@options.unused_config_option
@options.output_option
def delete(names: tuple[str, ...], everything: bool, forget: bool, yes: bool, async_call: bool, output: str) -> None:
    """Delete named storage, by name or by glob. A bucket that Skyless did not make is only forgotten."""
    if bool(names) == everything:
        raise click.UsageError("Name a storage, or a glob such as 'run-*', or else pass --all.")
    known = get(api.storage_ls())
    chosen = [each for each in known if everything or any(fnmatchcase(each.name, name) for name in names)]
    unmatched = [name for name in names if not any(fnmatchcase(each.name, name) for each in known)]
    for name in unmatched:
        say(f"No storage matches {name}." if is_glob(name) else f"There is no storage {name}.", "33")
    if everything and not chosen:
        say("There is no named storage.")
    if chosen and not yes:
        for each in chosen:
            fate = "is left as it is" if forget or not each.created_by_skyless else "goes, with all that it holds"
            say(f"  {each.name}: {each.location or 'its bucket'} {fate}")
        confirm(f"{'Forget' if forget else 'Delete'} {chosen[0].name if len(chosen) == 1 else 'them'}?")
    with detachable("Detached. The deletions that were begun go on.", ("See them", "storage ls")):
        errors = {each.name: _delete(each, forget, async_call) for each in chosen}
    if output == "json":
        done = forget or not async_call
        print_json([{"name": name, "deleted": done and not error, "error": error} for name, error in errors.items()])
    if any(errors.values()) or not all(map(is_glob, unmatched)):
        sys.exit(1)


def _delete(view: StorageView, forget: bool, async_call: bool) -> str | None:
    """Returns what went wrong."""
    try:
        if api.begin_deletion(view.name, forget=forget):
            if async_call:
                say(f"Deleting storage {view.name}.")
                return None
            with Spinner(f"Deleting storage {view.name}"):
                api.await_deletion(view.name)
    except ApiServerConnectionError:
        raise
    except SkylessError as error:
        say(f"Error: {error}", "31")
        return str(error)
    kept = forget or not view.created_by_skyless
    say(f"Forgot storage {view.name}, and left its bucket as it is." if kept else f"Deleted storage {view.name}.", "32")
    return None
