"""Who may send a webhook. Each source checks its own kind of signature, and turns its payloads into an `Event`.

Nothing here stores or calls anything. `payload` holds the types of fields that they share, and `signatures` the checks.
"""

from controlplane.ci.sources import generic, github, gitlab
from controlplane.ci.sources.protocol import Source

SOURCES: dict[str, Source] = {"github": github, "gitlab": gitlab, "generic": generic}
