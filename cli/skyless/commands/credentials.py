"""`credentials`. `controlplane.hosting.aws.gathering` reads and seals them, so this process never sees one."""

import click

from skyless.commands import options
from skyless.commands.hosted import carry_out
from skyless.commands.output import ago, print_json, print_table, suggest
from skyless.commands.prompt import confirm
from skyless.sdk import credentials as api
from skyless.sdk.terminal import say, warn
from skyless.spec.infra import known_cloud
from skyless.spec.problem import Problem
from skyless.spec.settings import load_settings
from skyless.spec.stores import CREDENTIALS_SUFFIX, store_of_credentials
from skyless.spec.wire.credentials import CredentialsView, SetCredentials

_LOCAL = "The local control plane stores no credentials. It just uses your own."
_AWS = "AWS needs no stored credentials: the workers have a role in the account that they were deployed to."


def _infra(ctx: click.Context, param: click.Parameter, value: str | None) -> str | None:
    if value is not None and "/" in value:
        raise click.BadParameter("name the whole infra, such as k8s. Its settings choose the contexts or pools.")
    if value is not None and (store := store_of_credentials(value)):
        return store + CREDENTIALS_SUFFIX
    try:
        return None if value is None else known_cloud(value)
    except Problem as problem:
        raise click.BadParameter(str(problem)) from None


@click.group()
def credentials() -> None:
    """Give a hosted control plane credentials for Kubernetes, GCP, SSH pools, Slurm and stores. For admins."""


@credentials.command("set")
@click.argument("infra", callback=_infra)
@options.config_option
@options.yes_option
@options.output_option
def set_(infra: str, config: tuple[str, ...], yes: bool, output: str) -> None:
    """Gather this machine's credentials for INFRA, and store them for the workers in place of any earlier ones.

    INFRA may also be a store of buckets: s3, gcs, azure, r2, ibm, oci, nebius, coreweave, vastdata or hf.
    """
    settings = load_settings(overrides=config)
    for warning in settings.warnings:
        warn(warning)
    store = store_of_credentials(infra)
    section = settings.get(f"storage.{store}" if store else infra, {})
    key, view = api.public_key(), None
    if key is None or infra == "aws":
        say(_LOCAL if key is None else _AWS)
    else:
        earlier = _find(infra)
        given = SetCredentials(**carry_out("gather", yes, infra=infra, settings=section, public_key=key))
        _show(infra, given.regions, earlier.regions if earlier else {})
        if not yes:
            confirm("Store them?")
        view = api.store(infra, given)
        say(f"Stored the credentials for {infra}.", "32")
    if output == "json":
        print_json({"infra": infra, "stored": view is not None, "regions": view.regions if view else {}})
    if not store:
        suggest(("See whether they work", f"check {infra}"))


def _show(infra: str, regions: dict[str, str], earlier: dict[str, str]) -> None:
    reach = "They open:" if store_of_credentials(infra) else "Every user's tasks can run on:"
    say(f"These credentials for {infra} will be stored, encrypted for the workers. {reach}")
    for name, line in regions.items():
        say(f"  {name}: {line}")
        if earlier.get(name, line) != line:
            say(f"    in place of: {earlier[name]}")
    if dropped := [name for name in earlier if name not in regions]:
        warn(f"They replace all the earlier ones, so the workers will lose: {', '.join(dropped)}.")


@credentials.command("list")
@click.argument("infra", required=False, callback=_infra)
@options.unused_config_option
@options.output_option
def list_(infra: str | None, output: str) -> None:
    """Show what the stored credentials open. The secrets themselves cannot be read back."""
    found = [each for each in api.stored() if infra in (None, each.infra)]
    if output == "json":
        print_json(found)
    elif found:
        print_table(
            [
                {"INFRA": each.infra, "OPENS": name, "DETAILS": line, "SET BY": each.set_by, "SET": ago(each.set_at)}
                for each in found
                for name, line in each.regions.items()
            ]
        )
    else:
        say(_why_none(infra))


@credentials.command()
@click.argument("infra", callback=_infra)
@options.unused_config_option
@options.yes_option
@options.output_option
def remove(infra: str, yes: bool, output: str) -> None:
    """Delete the stored credentials for INFRA. It refuses while any cluster there has machines."""
    found = _find(infra)
    if found is None:
        say(_why_none(infra))
    else:
        if not yes:
            confirm(f"Remove the credentials for {infra} ({', '.join(found.regions)})?")
        if strays := api.remove(infra).strays:
            warn(f"These carry this deployment's id and are on no record. Remove them yourself: {', '.join(strays)}")
        say(f"Removed the credentials for {infra}. They stay valid there until you revoke them.", "32")
    if output == "json":
        print_json({"infra": infra, "removed": found is not None})


def _find(infra: str) -> CredentialsView | None:
    return next((each for each in api.stored() if each.infra == infra), None)


def _why_none(infra: str | None) -> str:
    if api.public_key() is None:
        return _LOCAL
    return _AWS if infra == "aws" else f"No credentials are stored{f' for {infra}' if infra else ''}."
