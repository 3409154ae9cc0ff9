"""GCS with Google's token services, Azure Blob Storage and the Hugging Face Hub, as far as Skyless calls them."""

import base64
import hmac
import json
import re
import threading

from werkzeug import Request, Response
from werkzeug.serving import make_server

from tests.storage.fake_s3 import Quiet


class Fake:
    def __init__(self):
        self.buckets, self.marks, self.parts, self.exchanges = {}, {}, {}, []
        self._server = make_server("127.0.0.1", 0, Request.application(self._answer), request_handler=Quiet)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, request):
        try:
            status, body, *headers = self.answer(request)
        except KeyError:
            status, body, headers = 404, "", ()
        return Response(json.dumps(body) if isinstance(body, dict) else body, status, *headers)

    def create(self, bucket, mark):
        if bucket in self.buckets:
            return 409, ""
        self.buckets[bucket], self.marks[bucket] = {}, mark
        return 200, {}


class FakeGcs(Fake):
    def answer(self, request):
        method, query = request.method, request.args
        if request.path == "/token":
            return 200, {"access_token": "whole", "expires_in": 3600}
        if request.path == "/v1/token":
            form = request.form
            assert form["grant_type"] == "urn:ietf:params:oauth:grant-type:token-exchange"
            assert form["subject_token"] == "whole"
            self.exchanges += json.loads(form["options"])["accessBoundary"]["accessBoundaryRules"]
            return 200, {"access_token": "narrowed"}
        if request.headers.get("Authorization") != "Bearer whole":
            return 401, {"error": {"message": "Anonymous caller does not have access."}}
        match method, request.path.split("/")[1:]:
            case "POST", ["storage", "v1", "b"]:
                assert query["project"]
                assert request.json["iamConfiguration"]["uniformBucketLevelAccess"]["enabled"]
                return self.create(request.json["name"], request.json["labels"])
            case "GET", ["storage", "v1", "b", bucket]:
                return 200, {"labels": self.marks[bucket]}
            case "DELETE", ["storage", "v1", "b", bucket]:
                return (409, "") if self.buckets[bucket] else (204, self.buckets.pop(bucket) or "")
            case "GET", ["storage", "v1", "b", bucket, "o"]:
                names = [name for name in self.buckets[bucket] if name.startswith(query["prefix"])]
                return 200, {"items": [{"name": name, "generation": "1"} for name in names]} if names else {}
            case _, ["storage", "v1", "b", bucket, "o", *key]:
                objects = self.buckets[bucket]
                (objects.pop if method == "DELETE" else objects.__getitem__)("/".join(key))
            case "POST", ["upload", "storage", "v1", "b", bucket, "o"] if query["uploadType"] == "media":
                self.buckets[bucket][query["name"]] = request.data
            case "POST", _ if "uploads" in query:
                return 200, "<InitiateMultipartUploadResult><UploadId>u1</UploadId></InitiateMultipartUploadResult>"
            case "PUT", _ if query["uploadId"] == "u1":
                self.parts[tag := f'"tag{query["partNumber"]}"'] = request.data
                return 200, "", {"ETag": tag}
            case "POST", [bucket, *key] if query["uploadId"] == "u1":
                tags = re.findall("<ETag>(.*?)</ETag>", request.data.decode())
                self.buckets[bucket]["/".join(key)] = b"".join(self.parts[tag] for tag in tags)
            case _:
                return 400, ""
        return 200, {}


class FakeAzure(Fake):
    ACCOUNT, KEY = "research", base64.b64encode(b"marker-of-the-account-key").decode()

    def connection_string(self, key=KEY):
        return f"AccountName={self.ACCOUNT};AccountKey={key};BlobEndpoint={self.url}/{self.ACCOUNT};"

    def _is_signed(self, query, container):
        if query.get("sr") == "c":
            resource = f"/blob/{self.ACCOUNT}/{container}"
            text = "{sp}\n\n{se}\n{0}\n\n\n\n{sv}\nc\n\n\n\n\n\n\n".format(resource, **query)
        else:
            text = "{0}\n{sp}\n{ss}\n{srt}\n\n{se}\n\n\n{sv}\n\n".format(self.ACCOUNT, **query)
        return base64.b64decode(query["sig"]) == hmac.digest(base64.b64decode(self.KEY), text.encode(), "sha256")

    def answer(self, request):
        _, _, container, *parts = request.path.split("/")
        query, key = request.args.to_dict(), "/".join(parts)
        if not self._is_signed(query, container) or (request.method == "PUT" and "w" not in query["sp"]):
            return 403, "<Error><Code>AuthenticationFailed</Code></Error>"
        if (request.method, key) == ("PUT", ""):
            return self.create(container, request.headers["x-ms-meta-skylessstorage"])
        blobs = self.buckets[container]
        match request.method, query.get("comp"):
            case "GET", "list":
                return 200, "".join("<Blob>" for name in blobs if name.startswith(query.get("prefix", "")))
            case "GET", None:
                return 200, "", {"x-ms-meta-skylessstorage": self.marks[container]}
            case "HEAD", None:
                return 200, blobs[key]
            case "DELETE", None:
                del self.buckets[container]
            case "PUT", None if request.headers["x-ms-blob-type"] == "BlockBlob":
                blobs[key] = request.data
            case "PUT", "block":
                self.parts[query["blockid"]] = request.data
            case "PUT", "blocklist":
                blobs[key] = b"".join(self.parts[at] for at in re.findall("<Latest>(.*?)<", request.data.decode()))
        return 201, ""


class FakeHub(Fake):
    def answer(self, request):
        holder = request.headers.get("Authorization") == "Bearer hf_mine"
        if request.path == "/api/models/me/open/auth-check" or (holder and "/datasets/me/gated/" in request.path):
            return 200, "OK"
        return (404, {"error": "Repository not found"}) if holder else (401, {"error": "Invalid username or password."})
