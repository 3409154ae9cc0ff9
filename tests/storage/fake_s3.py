"""S3 and STS on loopback: moto, behind a front that knows who may do what, and can be made to misbehave."""

import io
import os
import re
import secrets
import threading
from dataclasses import dataclass
from urllib.parse import parse_qs

import botocore.session
from botocore.config import Config
from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.serving import WSGIRequestHandler, make_server

KEY, SECRET = "AKIATHEUSERS", "marker-of-the-long-lived-secret"


@dataclass
class Call:
    method: str
    path: str  # with its query
    key_id: str | None
    form: dict  # of a call to STS


class Quiet(WSGIRequestHandler):
    def log(self, *args):
        pass


class FakeS3:
    def __init__(self):
        self._apps, self._lock = {name: create_backend_app(name) for name in ("s3", "sts")}, threading.RLock()
        self.reset()
        self._server = make_server("127.0.0.1", 0, self._answer, threaded=True, request_handler=Quiet)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        no_file = (None, None, os.devnull, None)
        session = botocore.session.Session({"config_file": no_file, "credentials_file": no_file})
        session.set_credentials("TEST", "-")
        unaudited = Config(user_agent_extra="skyless-buckets")
        self.client = session.create_client("s3", "us-east-1", endpoint_url=self.url, config=unaudited)

    def reset(self):
        self.calls, self.public = [], set()
        self.intercept = lambda call: None  # may return a status and an error code

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def environment(self):
        return {"AWS_ENDPOINT_URL": self.url, "AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}

    def bucket(self, name=None, **objects):
        name = name or f"b-{secrets.token_hex(4)}"
        self.client.create_bucket(Bucket=name)
        for key, body in objects.items():
            self.client.put_object(Bucket=name, Key=key, Body=body)
        return name

    def exists(self, bucket):
        return bucket in [each["Name"] for each in self.client.list_buckets()["Buckets"]]

    def contents(self, bucket):
        keys = [each["Key"] for each in self.client.list_objects_v2(Bucket=bucket).get("Contents", [])]
        return {key: self.client.get_object(Bucket=bucket, Key=key)["Body"].read() for key in keys}

    def sts_calls(self):
        return [call.form for call in self.calls if call.form]

    def _answer(self, environ, start):
        body = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        environ["wsgi.input"] = io.BytesIO(body)
        signed = re.search(r"Credential=([^/]+)/\d+/[^/]+/(\w+)/", environ.get("HTTP_AUTHORIZATION", ""))
        key_id, service = signed.groups() if signed else (None, "s3")
        form = {name: value for name, [value] in parse_qs(body.decode()).items()} if service == "sts" else {}
        call = Call(environ["REQUEST_METHOD"], environ["RAW_URI"], key_id, form)
        if key_id != "TEST":
            self.calls.append(call)
            bucket = environ["PATH_INFO"].split("/")[1]
            barred = key_id is None and bucket not in self.public and self.exists(bucket)
            if refusal := (403, "AccessDenied") if barred else self.intercept(call):
                start(f"{refusal[0]} No", [("Content-Type", "application/xml")])
                error = f"<Error><Code>{refusal[1]}</Code><Message>No</Message></Error>"
                return [(f"<ErrorResponse>{error}</ErrorResponse>" if form else error).encode()]
        environ.setdefault(
            "HTTP_AUTHORIZATION", "AWS4-HMAC-SHA256 Credential=ANYONE/20200101/us-east-1/s3/aws4_request"
        )
        with self._lock:
            return list(self._apps[service](environ, start))
