"""The record of a stored secret. As with `records`, a change here is a change of stored format."""

from pynamodb.attributes import NumberAttribute, UnicodeAttribute

from controlplane.store.items import Item


class StoredSecret(Item, discriminator="secret"):
    """Its sort key is its name, and its owner is whoever set it last."""

    sealed = UnicodeAttribute()
    updated_at = NumberAttribute()

    @staticmethod
    def list_of(scope: str, workspace: str, user: str) -> str:
        return {
            "personal": f"secrets#personal#{workspace}#{user}",
            "workspace": f"secrets#workspace#{workspace}",
            "global": "secrets#global",
        }[scope]
