import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from keras_topiccells.text import datasets

CONTENT = b'[["goodbye()", "bye", "goodbye"]]'


@pytest.fixture(name="server", autouse=True)
def start_server(monkeypatch, tmp_path):
    """Replace the download host with a local server, and the cache with an empty directory."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requested_paths.append(self.path)
            self.send_response(server.status)
            self.send_header("Content-Length", str(len(CONTENT)))
            self.end_headers()
            self.wfile.write(server.body)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requested_paths, server.status, server.body = [], 200, CONTENT
        monkeypatch.setattr(datasets, "_HOST", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("TOPICCELLS_CACHE", str(tmp_path / "cache"))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def patch_checksum(monkeypatch):
    monkeypatch.setitem(datasets._CHECKSUMS, "tv", [hashlib.sha256(CONTENT).hexdigest()] * 3)


def test_file_is_downloaded_once_from_pinned_url(server, patch_checksum, tmp_path, capsys):
    for _ in range(2):
        path = datasets.dataset_path("tv", "test")
    assert path == tmp_path / "cache/rnnlg/tv/test.json" and path.read_bytes() == CONTENT
    commit = "61ac6fd1304c9dcf29ea894452e685652718f6f8"
    assert server.requested_paths == [f"/shawnwun/RNNLG/{commit}/data/original/tv/test.json"]
    assert capsys.readouterr().out == ""


def test_corrupt_cache_file_is_replaced(patch_checksum):
    datasets.dataset_path("tv", "test").write_bytes(b"[]")
    assert datasets.dataset_path("tv", "test").read_bytes() == CONTENT


@pytest.mark.parametrize(
    "status, body, message",
    [
        (404, CONTENT, "404.*`folder`"),
        (200, CONTENT[:9], "checksum"),
        (200, CONTENT.upper(), "checksum"),
    ],
)
def test_failed_download_leaves_no_file(server, patch_checksum, tmp_path, status, body, message):
    server.status, server.body = status, body
    with pytest.raises(OSError, match=message):
        datasets.dataset_path("tv", "test")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.parametrize("subdirectory", ["", "tv", "rnnlg/tv", "data/original/tv"])
def test_file_in_data_directory_is_not_downloaded(server, patch_checksum, tmp_path, subdirectory):
    (tmp_path / subdirectory).mkdir(parents=True, exist_ok=True)
    (path := tmp_path / subdirectory / "test.json").write_bytes(CONTENT)
    assert datasets.dataset_path("tv", "test", tmp_path) == path
    assert not server.requested_paths


def test_invalid_argument_error_names_cause(server, tmp_path):
    with pytest.raises(FileNotFoundError, match="no rnnlg/hotel/test.json"):
        datasets.dataset_path("hotel", "test", tmp_path)
    (tmp_path / "test.json").write_bytes(CONTENT)
    with pytest.raises(ValueError, match="checksum differs"):
        datasets.dataset_path("hotel", "test", tmp_path)
    with pytest.raises(ValueError, match="'hotel'"):
        datasets.dataset_path("hotels")
    with pytest.raises(ValueError, match="'valid'"):
        datasets.dataset_path("hotel", "dev")
    assert not server.requested_paths


@pytest.mark.parametrize("name", ["restaurant", "hotel", "laptop", "e2e"])
def test_checksums_match_published_files(shared_data, name):
    assert len({datasets.dataset_path(name, split, shared_data) for split in datasets.SPLITS}) == 3
