"""Compute Engine's metadata server, and making its preemption notice last."""

from __future__ import annotations

import json
import os
import subprocess
import time
from pathlib import Path

from .. import disk
from ..link import Away, request
from . import layout, service

DEFAULT_HOST = "169.254.169.254"
TIMEOUT = 2.0
NOTICE = 30.0  # seconds
HOLD = 25  # of them, after which the machine shuts down in good order

HOLD_UNIT = "skyless-hold-shutdown.service"
LOGIND = Path("/etc/systemd/logind.conf.d/zz-skyless.conf")  # it must sort after Ubuntu's own
UNIT = f"""\
[Unit]
Description=Gives Skyless jobs the time of a preemption notice
After=systemd-logind.service

[Service]
User=root
ExecStart=/usr/bin/systemd-inhibit --what=shutdown --mode=delay --who=skyless --why=notice sleep infinity
Restart=on-failure
RestartSec=5
StandardOutput=append:{layout.AGENT_LOG}

[Install]
WantedBy=multi-user.target
"""


def address() -> str:
    return f"http://{os.environ.get('GCE_METADATA_HOST') or DEFAULT_HOST}"


class Metadata:
    def __init__(self, url: str) -> None:
        self._url = url

    def launch_index(self) -> int:
        """The instances of one `bulkInsert` differ only in their names, which end in it."""
        return int(self._insist("name").rpartition("-")[2])

    def is_spot(self) -> bool:
        return self._insist("scheduling/preemptible") == "TRUE"

    def notice(self) -> float | None:
        try:
            return time.time() + NOTICE if self._get("preempted") == "TRUE" else None
        except Away:
            return None

    def access_token(self) -> str:
        return str(json.loads(self._insist("service-accounts/default/token", tries=3))["access_token"])

    def _insist(self, path: str, tries: int = 10) -> str:
        for _ in range(tries - 1):
            try:
                return self._get(path)
            except Away:
                time.sleep(1)
        return self._get(path)

    def _get(self, path: str) -> str:
        url, headers = f"{self._url}/computeMetadata/v1/instance/{path}", {"Metadata-Flavor": "Google"}
        return request("GET", url, headers, None, timeout=TIMEOUT, direct=True).decode(errors="replace").strip()


def hold_shutdowns() -> None:
    """The notice comes with a press of the power button, which would end the agent and its jobs at once."""
    if not service.has_systemd():
        return
    LOGIND.parent.mkdir(parents=True, exist_ok=True)
    LOGIND.write_text(f"[Login]\nInhibitDelayMaxSec={HOLD}\n")
    service.UNIT_FILE.with_name(HOLD_UNIT).write_text(UNIT)
    for words in (["try-restart", "systemd-logind"], ["daemon-reload"], ["enable", HOLD_UNIT], ["start", HOLD_UNIT]):
        if subprocess.call(["systemctl", *words]):
            disk.say(f"`systemctl {' '.join(words)}` failed, so a preemption may end jobs with no notice")
