"""IDX, CIFAR, and the data sets that have names."""

import gzip
import hashlib
import io
import tarfile
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from data_helpers import (
    dataset_of,
    everything,
    idx_bytes,
    listings_of,
    net,
    noise,
    split_of,
)
from hypothesis import given
from hypothesis import strategies as st

from darkpy.data import downloads
from darkpy.data.discover import find_plan, open_source
from darkpy.data.formats import read
from darkpy.data.plan import Keys
from darkpy.errors import DarkpyError

IMAGES, LABELS = noise(0, (20, 8, 8)), np.arange(20) % 10
COLOUR = noise(1, (20, 32, 32, 3))


def write_idx(folder, joint="-", pack=bytes, suffix=""):
    for prefix in ("train", "t10k"):
        (folder / f"{prefix}-images{joint}idx3-ubyte{suffix}").write_bytes(pack(idx_bytes(IMAGES)))
        (folder / f"{prefix}-labels{joint}idx1-ubyte{suffix}").write_bytes(pack(idx_bytes(LABELS)))


def cifar_files(hundred=False):
    labels = np.stack([LABELS // 5, LABELS] if hundred else [LABELS], axis=1).astype(np.uint8)
    records = np.hstack([labels, COLOUR.transpose(0, 3, 1, 2).reshape(20, -1)])
    names = "\r\n".join("abcdefghij").encode() + b"\n\n"
    if hundred:
        return {"train.bin": records, "test.bin": records[:5], "fine_label_names.txt": names}
    batches = {"data_batch_1.bin": records[:9], "data_batch_2.bin": records[9:]}
    return {**batches, "test_batch.bin": records[:5], "batches.meta.txt": names}


def tar_bytes(files):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            member.size = len(bytes(data))
            archive.addfile(member, io.BytesIO(bytes(data)))
    return content.getvalue()


def read_all(path):
    return listings_of(path).values()


def test_mnist_is_in_the_package():
    options = net(width=28, height=28, channels=1, mean="auto", std="auto")
    data = dataset_of("mnist", options)
    assert (len(data.train), len(data.validation), len(data.test)) == (55_000, 5_000, 10_000)
    assert data.test.labels[:5].tolist() == [7, 2, 1, 0, 4]
    assert np.allclose(data.normalisation(options), [[0.1307], [0.3081]], atol=3e-4)
    shares = np.bincount(data.validation.labels) / np.bincount(data.train.labels)
    assert np.allclose(shares, 1 / 11, atol=3e-4)


@pytest.mark.parametrize("joint", ["-", "."])
@pytest.mark.parametrize(("pack", "suffix"), [(bytes, ""), (gzip.compress, ".gz"), (bytes, ".gz")])
def test_idx_folders(tmp_path, joint, pack, suffix):
    write_idx(tmp_path, joint, pack, suffix)
    data = dataset_of(tmp_path, net(channels=1, validation=0))
    assert np.array_equal(everything(data.train)[..., 0], IMAGES)
    assert np.array_equal(data.test.labels, LABELS) and data.classes == list("0123456789")


def test_idx_pictures_are_resized_for_the_net(tmp_path):
    write_idx(tmp_path)
    split = split_of(tmp_path, net(width=5), "test")
    assert np.array_equal(split.labels, LABELS) and everything(split).shape == (20, 8, 5, 3)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (idx_bytes(IMAGES)[:-1], "damaged"),
        (idx_bytes(IMAGES) + b"\0", "damaged"),
        (b"\0\0\x08\x03" + b"\xff" * 12, "damaged|limit"),
        (b"<html>", "not an IDX file"),
        (idx_bytes(IMAGES[:19]), "19 images but 20 labels"),
    ],
    ids=["short", "long", "lying", "html", "unequal"],
)
def test_bad_idx_files(tmp_path, pack, content, message):
    write_idx(tmp_path)
    (tmp_path / "train-images-idx3-ubyte").write_bytes(pack(content))
    with pytest.raises(DarkpyError, match=message):
        read_all(tmp_path)


@pytest.mark.parametrize("hundred", [False, True])
@pytest.mark.parametrize("form", ["folder", "parent", "archive"])
def test_cifar(tmp_path, hundred, form):
    folder = tmp_path / "cifar-10-batches-bin"
    folder.mkdir()
    for name, content in cifar_files(hundred).items():
        (folder / name).write_bytes(bytes(content))
    (tmp_path / "c.tar.gz").write_bytes(tar_bytes(cifar_files(hundred)))
    source = {"folder": folder, "parent": tmp_path, "archive": tmp_path / "c.tar.gz"}[form]
    data = dataset_of(source, net(width=32, height=32, validation=0))
    assert np.array_equal(everything(data.train), COLOUR) and len(data.test) == 5
    assert np.array_equal(data.train.labels, LABELS) and data.classes == list("abcdefghij")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"data_batch_1": b"\x80\x02", "batches.meta": b"\x80\x02"}, "binary version"),
        ({"data_batch_1.bin": bytes(3072)}, "whole number"),
        ({"../data_batch_1.bin": bytes(3073)}, "outside"),
        ({"padding": bytes(200_000)}, "limit"),
        ({"notes.txt": b"x"}, "no pictures with labels"),
    ],
)
def test_bad_cifar_archives(tmp_path, monkeypatch, files, message):
    monkeypatch.setattr("darkpy.data.files.MAX_UNPACKED_BYTES", 100_000)
    (tmp_path / "c.tar.gz").write_bytes(tar_bytes(files))
    with pytest.raises(DarkpyError, match=message):
        read_all(tmp_path / "c.tar.gz")


def npz_bytes():
    content = io.BytesIO()
    np.savez_compressed(content, x_train=IMAGES, y_train=LABELS)
    return content.getvalue()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("train-images-idx3-ubyte", idx_bytes(IMAGES)),
        ("train-images-idx3-ubyte", gzip.compress(idx_bytes(IMAGES), mtime=0)),
        ("c.tar.gz", tar_bytes({"data_batch_1.bin": bytes(3073)})),
        ("c.tar", gzip.decompress(tar_bytes({"data_batch_1.bin": bytes(3073)}))),
        ("x.npz", npz_bytes()),
    ],
    ids=["idx", "gz", "tar.gz", "tar", "npz"],
)
def test_any_damage_gives_a_result_or_a_clear_error(tmp_path, name, content):
    write_idx(tmp_path)

    @given(st.integers(-160, 160), st.binary(max_size=4), st.booleans())
    def check(at, patch, cut):
        damaged = content[:at] + patch + (b"" if cut else content[at:][len(patch) :])
        (tmp_path / name).write_bytes(damaged)
        with suppress(DarkpyError):
            for listing in read_all(tmp_path if "idx" in name else tmp_path / name):
                assert len(listing.images) == len(listing.labels)

    check()


def test_a_misspelt_name():
    with pytest.raises(DarkpyError, match="did you mean `cifar10`"):
        open_source("cifar-10")


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Both downloads, pointed at loopback. Fill `.files`; each request takes one of `.faults`.

    A fault is an HTTP status, or ("cut" or "stall", after how many bytes).
    """

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            content = http.files.get(self.path[1:], b"")
            start = int(self.headers["Range"][len("bytes=") : -1]) if http.has_ranges else 0
            fault = http.faults.pop(0) if http.faults else (None, None)
            http.starts.append(start)
            if isinstance(fault, int) or start >= len(content):
                return self.send_error(fault if isinstance(fault, int) else 416 if content else 404)
            self.send_response(206 if http.has_ranges else 200)
            self.send_header("Content-Length", str(len(content) - start))
            self.end_headers()
            self.wfile.write(content[start:][: fault[1]])
            if fault[0] == "stall":
                self.rfile.read()  # until the client hangs up

        def log_message(self, *arguments):
            pass

    http = HTTPServer(("127.0.0.1", 0), Handler)
    http.files, http.starts, http.faults, http.has_ranges = {}, [], [], True
    monkeypatch.setattr(downloads, "PAUSES", (0, 0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("DARKPY_CACHE_DIR", str(tmp_path))
    for name, sums in downloads.SHA256.items():
        monkeypatch.setitem(downloads.URLS, name, f"http://127.0.0.1:{http.server_port}/")
        for file in sums:
            idx = gzip.compress(idx_bytes(IMAGES if "images" in file else LABELS))
            http.files[file] = tar_bytes(cifar_files()) if name == "cifar10" else idx
            monkeypatch.setitem(sums, file, hashlib.sha256(http.files[file]).hexdigest())
    threading.Thread(target=http.serve_forever, args=(0.01,)).start()
    yield http
    http.shutdown()
    http.server_close()


@pytest.mark.parametrize(("name", "files"), [("fashion-mnist", 4), ("cifar10", 1)])
def test_a_download_happens_once_and_shows_progress(server, name, files):
    reports = []
    for _ in range(2):
        source = open_source(name)
        listings = read(source, find_plan(source, Keys()), lambda *report: reports.append(report))
    assert len(server.starts) == files and len(listings["train"]) == 20
    what, done, total = [report for report in reports if "downloading" in report[0]][-1]
    assert done == total == len(server.files[what.split()[1]])


@pytest.mark.parametrize("fault", ["missing", "html", "down"])
def test_a_failed_download_leaves_nothing(server, tmp_path, fault):
    file = "cifar-10-binary.tar.gz"
    good = server.files[file]
    server.files[file] = {"missing": b"", "html": b"<html>Sign in</html>", "down": good}[fault]
    server.faults = [503] * 4 if fault == "down" else []
    with pytest.raises(DarkpyError) as caught:
        listings_of("cifar10")
    by_hand = tmp_path / "cifar10" / file
    assert downloads.URLS["cifar10"] + file in str(caught.value) and str(by_hand) in str(
        caught.value
    )
    assert not list(by_hand.parent.iterdir())
    by_hand.write_bytes(good)
    assert len(listings_of("cifar10")["train"]) == 20


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_download_goes_on_from_what_has_arrived(server, tmp_path, monkeypatch, has_ranges):
    monkeypatch.setattr(downloads, "STALL_SECONDS", 1)
    server.has_ranges = has_ranges
    server.faults = [("cut", 100), 503, ("stall", 200), 429, ("cut", 0), 502, ("cut", 300)]
    assert len(listings_of("cifar10")["train"]) == 20
    assert server.starts == ([0, 100, 100, 300, 300, 300, 300, 600] if has_ranges else [0] * 8)
    assert [path.name for path in (tmp_path / "cifar10").iterdir()] == [
        *downloads.SHA256["cifar10"]
    ]


@pytest.mark.parametrize(
    "damage, starts",
    [(None, [100]), (b"x" * 50, [50, 0]), (b"x" * 10**6, [10**6, 0])],
    ids=range(3),
)
def test_the_next_run_goes_on_with_a_download(server, tmp_path, damage, starts):
    server.faults = [("cut", 100), *[503] * 4]
    with pytest.raises(DarkpyError, match="the 100 bytes that came are kept"):
        listings_of("cifar10")
    (arrived,) = (tmp_path / "cifar10").iterdir()
    if damage:
        arrived.write_bytes(damage)
    server.starts.clear()
    assert len(listings_of("cifar10")["train"]) == 20
    assert server.starts == starts and not arrived.exists()


def test_a_download_never_replaces_the_users_file(server, tmp_path):
    mine = tmp_path / "cifar10" / "cifar-10-binary.tar.gz"
    mine.parent.mkdir()
    mine.write_bytes(b"my own selection")
    with pytest.raises(DarkpyError, match="move or delete it"):
        listings_of("cifar10")
    assert mine.read_bytes() == b"my own selection"


def test_only_checked_downloads_are_read_and_leftovers_go(server, tmp_path):
    folder = tmp_path / "fashion-mnist"
    folder.mkdir()
    (folder / "train-images-idx3-ubyte").write_bytes(idx_bytes(255 - IMAGES))
    leftover = folder / f".{'0' * 32}.partial"
    leftover.write_bytes(b"half")
    assert np.array_equal(listings_of("fashion-mnist")["train"].images[..., 0], IMAGES)
    assert not leftover.exists()
