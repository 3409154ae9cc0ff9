import os
import sys
import threading
from subprocess import DEVNULL, Popen

from tests.harness import until
from tests.sdk.fake_api import HANG_UP, request

FILES, BEFORE_THE_KILL = 12, 5


def test_an_upload_that_is_killed_sends_only_the_rest_when_it_is_repeated(fake, tmp_path):
    (tmp_path / "work").mkdir()
    for index in range(FILES):
        (tmp_path / f"work/{index}").write_bytes(os.urandom(300_000))
    arrived, stalled, lock, killed = [], [], threading.Lock(), threading.Event()

    def missing(call):
        return {"urls": {each: f"{fake.url}/blob?d={each}" for each in call.json["digests"] if each not in arrived}}

    def put(call):
        with lock:
            if killed.is_set() or len(arrived) < BEFORE_THE_KILL:
                arrived.append(call.query["d"])
                return b""
        stalled.append(call)
        killed.wait(60)
        return HANG_UP

    fake.on("/v1/uploads", missing)
    fake.on("/blob", put)
    fake.on("/v1/exec", request("exec"))
    command = [sys.executable, "-m", "skyless", "exec", "dev", "--async", "--workdir", "work", "true"]
    with Popen(command, stdout=DEVNULL, stderr=DEVNULL) as first:
        try:
            until(lambda: len(stalled) == 4)  # at once
        finally:
            first.kill()
    killed.set()
    assert (len(arrived), fake.calls_to("/v1/exec")) == (BEFORE_THE_KILL, [])

    assert Popen(command, stdout=DEVNULL, stderr=DEVNULL).wait(60) == 0
    assert len(arrived) == len(set(arrived)) == FILES + 1  # and the manifest
