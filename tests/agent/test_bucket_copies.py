"""Folders, URLs and the Hugging Face Hub, which need neither rclone nor FUSE; and the pinned rclone."""

import hashlib
import io
import json
import platform
import subprocess
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from controlplane.agent.buckets import release, tools
from controlplane.agent.manifest import MountError
from controlplane.agent.node import Node
from skyless.spec.wire.buckets import Grant
from tests.agent.buckets import SECRET, finish, started
from tests.agent.rig import until


class Site(BaseHTTPRequestHandler):
    """Serves `pages`: bytes, JSON, a status, the URL to go to, or a list of those to give in turn."""

    def do_GET(self):
        self.server.asked.append((self.path, self.headers))
        page = self.server.pages.get(self.path, 404)
        page = page.pop(0) if isinstance(page, list) else page
        body = json.dumps(page).encode() if isinstance(page, dict) else page if isinstance(page, bytes) else b""
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.send_response(page if isinstance(page, int) else 302 if isinstance(page, str) else 206 if start else 200)
        if isinstance(page, str):
            self.send_header("Location", page)
        self.send_header("ETag", '"1"')
        self.send_header("Content-Length", str(len(body) - start))
        self.end_headers()
        self.wfile.write(body[start:].partition(b"<cut>")[0])

    def log_message(self, *_):
        pass


@pytest.fixture
def web():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Site)
    server.pages, server.asked, server.url = {}, [], f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def site(rig, tmp_path):
    yield from started(rig, None, tmp_path)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "folder/in").mkdir(parents=True)
    (tmp_path / "folder/in/rows").write_text("rows")
    return tmp_path / "folder"


def test_a_folder_is_copied_or_linked_and_a_copy_leaves_a_mount_inside_it_alone(site, folder, tmp_path):
    (other := tmp_path / "other").mkdir()
    grant = Grant(kind="folder", path=str(folder))
    copy, inner = site.at("~/copy", grant, "COPY"), site.at("~/copy/in", Grant(kind="folder", path=str(other)))
    script = f"cat ~/copy/in/rows; echo 1 > ~/copy/new; echo 2 > {tmp_path}/abs/saved"

    assert site.run(script, site.at(f"{tmp_path}/abs", grant), copy) == "rows"
    site.run("true", inner)
    assert site.run("ls ~/copy/in/; cat ~/copy/saved", copy) == "2\n"
    assert (sorted(path.name for path in folder.iterdir()), list(other.iterdir())) == (["in", "saved"], [])


def test_a_half_written_file_in_a_folder_loses_its_name_on_a_notice(site, folder, rig):
    script = "exec 3> b/model; printf half >&3; trap '' TERM; echo $$ > pids; exec sleep 600"
    job = site.submit(script, site.at("b", Grant(kind="folder", path=str(folder))), recoverable=True)
    rig.pids(1)
    rig.give_notice(0.3)

    finish(job, "preempted")
    assert sorted(path.name for path in folder.iterdir()) == [".model.partial", "in"]


def test_a_job_waits_for_its_grant_and_can_be_cancelled_meanwhile(site, folder, rig):
    asked = []
    mount = site.at("b", lambda: asked.append(1))
    first, second = site.submit("true", mount), site.submit("cat b/in/rows", mount)
    until(lambda: len(asked) > 3)
    rig.plane.change(first, do="cancel")
    finish(first, "cancelled")
    site.grants[mount.key] = Grant(kind="folder", path=str(folder))
    assert finish(second) == "rows"


def test_a_url_is_followed_and_resumed_and_its_query_is_never_logged(site, web):
    web.pages.update({f"/a?sig={SECRET}": "/b", "/b": [503, b"first <cut>", b"first half!"]})
    found, absent = (
        site.at("~/d/f", Grant(kind="https", path=f"{web.url}/{name}?sig={SECRET}"), "COPY") for name in "az"
    )

    assert site.run("cat ~/d/f", found) == "first half!"
    assert web.asked[-1][1]["Range"] == "bytes=6-"
    log = site.run("true", absent, outcome="failed_setup")
    assert ("HTTP 404" in log, SECRET in log, site.run("ls -A ~/d")) == (True, False, "f\n")


def test_the_hub_gives_one_commit_once_and_its_token_goes_nowhere_else(site, web):
    names = [{"rfilename": name} for name in ("README", "train/a b", "train/big")]
    web.pages.update(
        {
            "/api/datasets/me/set/revision/refs%2Fpr%2F1": {"sha": "c1", "siblings": names},
            "/api/models/me/bad/revision/main": {"sha": "c2", "siblings": [{"rfilename": "../out"}]},
            "/datasets/me/set/resolve/c1/train/a%20b": b"small ",
            "/datasets/me/set/resolve/c1/train/big": f"http://localhost:{web.server_port}/cdn",
            "/cdn": b"big",
        }
    )

    def hub(path, mode="COPY"):
        return site.at("set", Grant(kind="hf", path=path, endpoint=web.url), mode)

    for mode in ("COPY", "MOUNT"):
        log = site.run("cat set/*", hub("datasets/me/set@refs/pr/1/train", mode), secrets={"HF_TOKEN": SECRET})
        assert log.endswith("small big")
    assert [headers["Authorization"] for path, headers in web.asked if path == "/cdn"] == [None]
    assert web.asked[0][1]["Authorization"] == f"Bearer {SECRET}"
    for mount, cause in [
        (hub("me/private"), "give the secret HF_TOKEN"),
        (hub("me/bad"), "leads out of its folder"),
        (hub("buckets/me/b", "MOUNT"), "cannot be mounted for writing"),
    ]:
        assert cause in site.run("true", mount, outcome="failed_setup")


@pytest.fixture
def bare(rig, tmp_path):
    """A shared machine with nothing on its PATH."""
    rig.description["env"]["PATH"] = str(tmp_path / "bin")
    (rig.directory / "node.json").write_text(json.dumps(rig.description))
    (rig.directory / "state").mkdir()
    return Node.read(rig.directory)


def test_rclone_is_fetched_only_if_it_matches_its_checksum(bare, web, monkeypatch):
    program, tar, package = b"#!/bin/sh\necho rclone v1.73.3", io.BytesIO(), io.BytesIO()
    with tarfile.open(fileobj=tar, mode="w") as archive:
        member = tarfile.TarInfo("bin/rclone")
        member.size = len(program)
        archive.addfile(member, io.BytesIO(program))
    with zipfile.ZipFile(package, "w") as zipped:  # a zstd frame of one raw block
        block = (len(tar.getvalue()) << 3 | 1).to_bytes(3, "little")
        zipped.writestr("pkg-rclone.tar.zst", b"\x28\xb5\x2f\xfd\x00\x58" + block + tar.getvalue())
    web.pages["/r.conda"] = [b"tampered", package.getvalue()]
    build = ("r.conda", hashlib.sha256(package.getvalue()).hexdigest())
    monkeypatch.setattr(release, "CHANNEL", web.url)
    monkeypatch.setattr(release, "BUILDS", {(platform.system(), platform.machine()): build})

    with pytest.raises(MountError, match="does not match its checksum"):
        tools.provide_rclone(bare, lambda: None, print)
    assert subprocess.check_output([tools.provide_rclone(bare, lambda: None, print).program]) == b"rclone v1.73.3\n"


def test_a_node_without_fuse_says_what_it_needs(bare, monkeypatch, tmp_path):
    monkeypatch.setattr(tools, "DEVICE", str(tmp_path / "fuse"))
    with pytest.raises(MountError, match=r"cannot open .*fuse: No such file or directory. Use mode: COPY"):
        tools.provide_fuse(bare, lambda: None)
    with pytest.raises(MountError, match=r"an admin must grant in kubernetes.pod_config"):
        tools.provide_fuse(bare._replace(guest={"own_system": True}), lambda: None)
