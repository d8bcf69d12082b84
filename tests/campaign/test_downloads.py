"""SuiteSparse matrices by name, from a server on loopback."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from autotune_lib.campaign import downloads
from autotune_lib.database import store
from tests.campaign.project import Project
from tests.matrices import archive
from tests.tuning.toy import write_toy


def diagonal(name, side):
    entries = "".join(f"{row} {row}\n" for row in range(1, side + 1))
    text = f"%%MatrixMarket matrix coordinate pattern general\n{side} {side} {side}\n{entries}"
    return archive({f"{name}/{name}.mtx": text.encode()})


@pytest.fixture
def server(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            served.asked.append(self.path)
            body = served.files.get(self.path, b"")
            self.send_response(200 if body else 404)
            self.send_header("Content-Length", len(body) + ("cut" in self.path))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as served:
        served.files, served.asked, served.url = {}, [], f"http://127.0.0.1:{served.server_port}"
        threading.Thread(target=served.serve_forever, args=[0.01], daemon=True).start()
        yield served
        served.shutdown()


def test_each_is_downloaded_once_and_a_failure_is_tried_again(server, tmp_path):
    project = Project.create(tmp_path)
    write_toy(project.root / "tuning_specs", block_sizes=[32])
    fields = f"matrices: [G/one, G/two]\nsuitesparse_url: {server.url}\ndtypes: float64\nenergy: none"
    (project.work / "campaign.yaml").write_text(fields)

    def tuned():
        return {record.matrix for record in store.read_all(project.work / "results/local/tuned.sqlite")}

    server.files["/G/one.tar.gz"] = diagonal("one", 32)
    assert "G/two: it is no file or folder" in project.autotune("campaign", "campaign.yaml", status=1)
    assert tuned() == {"G/one"}
    server.files["/G/two.tar.gz"] = diagonal("two", 64)
    project.autotune("campaign", "campaign.yaml")
    assert tuned() == {"G/one", "G/two"} and server.asked.count("/G/one.tar.gz") == 1


@pytest.mark.parametrize(
    ("name", "body"), [("cut", diagonal("cut", 3)), ("page", b"<html>Sign in</html>")], ids=["cut", "page"]
)
def test_what_is_no_whole_archive_is_not_kept(server, tmp_path, name, body):
    server.files[f"/{name}"], path = body, tmp_path / f"{name}.tar.gz"
    downloads.download(f"{server.url}/{name}", path)
    with pytest.raises(ValueError, match="not a whole archive"):
        downloads.check_arrived(path)
