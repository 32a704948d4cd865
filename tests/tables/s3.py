"""A real S3 server on loopback, which can be told to refuse requests and to drop connections."""

import contextlib
import logging
import os
import re
import socket
import threading
from unittest import mock

SECRET = "made-up/s3cr3t+key"


def settings(endpoint):
    """With these, pyarrow asks no other host: not for credentials, nor for a bucket's region."""
    return {
        "AWS_ACCESS_KEY_ID": "made-up-id",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": endpoint,
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_ALLOW_HTTP": "true",
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }


class Server:
    """moto behind a WSGI layer. `fault(method, path, range)` may answer "refuse" or "drop"."""

    def __init__(self):
        from moto.moto_server.werkzeug_app import create_backend_app
        from moto.s3.models import s3_backends
        from werkzeug.serving import make_server

        self._moto = create_backend_app("s3")
        self.backend = s3_backends["123456789012"]["aws"]
        self._http = make_server("127.0.0.1", 0, self._answer, threaded=True)
        self.endpoint = f"http://127.0.0.1:{self._http.server_port}"
        self.reset()

    def reset(self):
        self.fault = lambda method, path, span: None
        self.fetched = []  # The ranges of bytes that were asked for.

    def _answer(self, request, respond):
        method, path = request["REQUEST_METHOD"], request["PATH_INFO"]
        span = range(0)
        if asked := re.fullmatch(r"bytes=(\d+)-(\d+)", request.get("HTTP_RANGE", "")):
            self.fetched.append(span := range(int(asked[1]), int(asked[2]) + 1))
        fault = self.fault(method, path, span)
        if fault == "refuse":
            respond("403 Forbidden", [("Content-Type", "application/xml")])
            return [b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"]
        if fault == "drop":
            return self._drop(request, respond)
        return self._moto(request, respond)

    def _drop(self, request, respond):
        if request["REQUEST_METHOD"] == "GET":
            body = b"".join(self._moto(request, respond))
            yield body[: len(body) // 2]
        else:
            request["wsgi.input"].read(min(100, int(request.get("CONTENT_LENGTH") or 0)))
        request["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
        raise ConnectionResetError

    def bucket(self, name):
        self.backend.create_bucket(name, "us-east-1")

    def put(self, url, content):
        self.backend.put_object(*url.removeprefix("s3://").split("/", 1), bytes(content))

    def contents(self, url):
        keys = self.backend.get_bucket(url.removeprefix("s3://")).keys
        return {name: keys[name].value for name in keys if not name.endswith("/")}


@contextlib.contextmanager
def serving():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    with mock.patch.dict(os.environ, {"AWS_EC2_METADATA_DISABLED": "true"}):
        server = Server()
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ.update(settings(server.endpoint))
        thread = threading.Thread(target=server._http.serve_forever, args=(0.05,), daemon=True)
        thread.start()
        try:
            yield server
        finally:
            server._http.shutdown()
            server._http.server_close()
            thread.join()
