"""The real clients of GCS and the hub, against stand-ins on loopback and without credentials."""

import io
import json
import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import pyarrow.parquet as pq
import pytest

from tests.cli.running import COMMAND, ENVIRONMENT
from tests.tables.support import numbered


def parquet(numbers):
    pq.write_table(numbered(numbers), file := io.BytesIO())
    return file.getvalue()


FILES = {"data/0.parquet": parquet([0, 1]), "data/1.parquet": parquet([5])}


def gcs(path, query):
    def described(name):
        return {"bucket": "b", "name": name, "size": str(len(FILES[name])), "generation": "1"}

    name = path.partition("/b/b/o/")[2]
    if name in FILES:
        return FILES[name] if query.get("alt") == ["media"] else described(name)
    if path.endswith("/b/b/o"):
        prefix = query.get("prefix", [""])[0]
        return {"items": [described(name) for name in FILES if name.startswith(prefix)]}
    return None


def hub(path, query):
    folder = {"type": "directory", "path": "data", "oid": "0"}
    files = [{"type": "file", "path": n, "oid": n, "size": len(c)} for n, c in FILES.items()]
    api = "/api/datasets/lab/docs"
    if path == f"{api}/paths-info/main":
        return [entry for entry in [folder, *files] if entry["path"] in query["paths"]]
    trees = {f"{api}/tree/main": [folder], f"{api}/tree/main/data": files}
    repository = {name: {"id": "lab/docs"} for name in (api, f"{api}/revision/main")}
    content = {f"/datasets/lab/docs/resolve/main/{name}": data for name, data in FILES.items()}
    return (trees | repository | content).get(path)


@pytest.fixture
def server():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url, form = (
                urlsplit(self.path),
                self.rfile.read(int(self.headers["Content-Length"] or 0)),
            )
            path, query = unquote(url.path), parse_qs(f"{url.query}&{form.decode()}")
            running.asked.append(path)
            found = (gcs if "/storage/" in path else hub)(path, query)
            body = found if isinstance(found, bytes) else json.dumps(found or []).encode()
            span = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
            self.send_response(404 if found is None else 206 if span else 200)
            if span:
                first, last = int(span[1]), min(int(span[2] or len(body)), len(body) - 1)
                self.send_header("Content-Range", f"bytes {first}-{last}/{len(body)}")
                body = body[first : last + 1]
            if found is None:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.asked = []
        threading.Thread(target=running.serve_forever, args=(0.02,), daemon=True).start()
        yield running
        running.shutdown()


def check_search(folder, suffix="", environment=ENVIRONMENT):
    """In a process of its own: Arrow holds the GIL during some requests to GCS."""
    sources = [f"{folder}{suffix}", "--queries", f"{folder}/1.*{suffix}"]
    line = [*COMMAND, "knn", *sources, "--id", "n", "-k2", "--device", "cpu"]
    done = subprocess.run(line, env=environment, capture_output=True, text=True, timeout=100)
    assert done.stdout.splitlines()[1:] == ["0,1,2,0,5,5", "0,2,1,4,5,1"], done.stderr


def test_gcs(server):
    pytest.importorskip("pyarrow._gcsfs")
    place = f"127.0.0.1:{server.server_port}"
    settings = f"?scheme=http&endpoint_override={place}&retry_limit_seconds=2"
    check_search("gs://anonymous@b/data", settings)


def test_the_hub(server, tmp_path):
    pytest.importorskip("huggingface_hub")
    settings = {name: value for name, value in ENVIRONMENT.items() if not name.startswith("HF_")}
    settings |= {
        "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
        "HF_HOME": str(tmp_path),
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_DISABLE_XET": "1",
        "NO_PROXY": "127.0.0.1",
    }
    check_search("hf://datasets/lab/docs/data", environment=settings)
    assert all("/datasets/lab/docs" in path for path in server.asked)
