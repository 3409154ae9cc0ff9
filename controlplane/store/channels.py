"""The records of notification channels. As with `records`, a change here is a change of stored format."""

from dataclasses import dataclass

from pynamodb.attributes import NumberAttribute, UnicodeAttribute

from controlplane.store.items import Item, Json, Key, optional


@dataclass(frozen=True)
class Subscription:
    channel_id: str
    owner: str
    name: str
    events: tuple[str, ...]
    all_users: bool = False


class Roster(Item, discriminator="roster"):
    """A workspace's channels, in one item, so that one read tells whether anybody wants an event."""

    subscriptions = Json(list[Subscription], default=list)

    @staticmethod
    def key(workspace: str) -> Key:
        return f"channels#{workspace}", "roster"


class Channel(Item, discriminator="channel"):
    """Where notifications go. Once it is deleted it stays as a tombstone, with no URL."""

    id = UnicodeAttribute()
    medium = UnicodeAttribute()  # "webhook" or "slack"
    host = UnicodeAttribute()
    sealed_url = optional(UnicodeAttribute())
    fingerprint = UnicodeAttribute()  # of the request that made it, to tell a repeat from a reused key
    created_at = NumberAttribute()

    @staticmethod
    def key(channel_id: str) -> Key:
        return f"channel#{channel_id}", "channel"
