"""`sky.secrets`: values that the control plane keeps, and gives to the jobs that name them."""

from skyless.sdk.secrets import delete, ls, set
from skyless.spec.wire.secrets import SecretView

__all__ = ["SecretView", "delete", "ls", "set"]
