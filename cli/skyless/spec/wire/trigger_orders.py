"""The body that creates a trigger. It stands apart so that other commands do not load the task models."""

from pydantic import ConfigDict, Field, JsonValue

from skyless.spec.fields import Text, VariableName
from skyless.spec.wire.events import EventKind, ForgeKind, Source
from skyless.spec.wire.job_orders import LaunchJobs
from skyless.spec.wire.secrets import MAX_REFERENCES, Reference
from skyless.spec.wire.triggers import Rules


class CreateTrigger(Rules):
    model_config = ConfigDict(extra="forbid")

    name: str = Field(max_length=1000)
    source: Source
    events: tuple[EventKind, ...] = ("push",)
    forge: ForgeKind | None = None
    replace: bool = False  # one that has the name keeps its URL, secret and deliveries
    job: LaunchJobs | None = None  # the stored task. With `repo`, the checkout takes the place of its workdir
    forge_token: str | None = Field(None, pattern=r"^[!-~]{1,2000}$", repr=False)

    # For the task in the commit.
    envs: dict[VariableName, Text] = Field({})
    secrets: dict[VariableName, Text] = Field({}, repr=False)
    stored_secrets: list[Reference] = Field([], max_length=MAX_REFERENCES)  # read anew for each job
    settings: dict[str, JsonValue] = Field({})
