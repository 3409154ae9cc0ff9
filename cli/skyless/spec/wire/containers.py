"""A cluster's container, as a node hears of it. As in `node`, fields may be added with defaults, and never removed."""

from pydantic import Field

from skyless.spec.model import Answer


class Container(Answer):
    """Every script of the node runs in it. A pod is told of none, since it is its image already."""

    image: str
    options: list[str] = Field([])  # for `docker create`
    real_gpus: bool = True  # False where the node's GPUs are made up


class Login(Answer):
    """To a registry. With no password, the node uses its cloud identity."""

    server: str
    username: str
    password: str = Field(repr=False)
