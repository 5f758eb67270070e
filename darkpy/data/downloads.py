"""The data sets known by name, and downloading them from a server that may stall or hang up.

What has arrived stays in a hidden file, so the next try, or the next run, asks only for the rest.
Processes that download at once need no lock: they write the same bytes to the same places.
"""

import hashlib
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from darkpy.data.files import cache_folder
from darkpy.errors import DarkpyError, Progress, log
from darkpy.files import remove_leftovers, write_atomically

NAMES = ("mnist", "fashion-mnist", "cifar10")
URLS = {
    "fashion-mnist": "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
    "cifar10": "https://www.cs.toronto.edu/~kriz/",
}
SHA256 = {
    "fashion-mnist": {
        "train-images-idx3-ubyte.gz": (
            "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84"
        ),
        "train-labels-idx1-ubyte.gz": (
            "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845"
        ),
        "t10k-images-idx3-ubyte.gz": (
            "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073"
        ),
        "t10k-labels-idx1-ubyte.gz": (
            "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5"
        ),
    },
    "cifar10": {
        "cifar-10-binary.tar.gz": "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"
    },
}
CLASSES = {
    "mnist": list("0123456789"),
    "fashion-mnist": [
        *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
        *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
    ],
    "cifar10": [
        *("airplane", "automobile", "bird", "cat", "deer"),
        *("dog", "frog", "horse", "ship", "truck"),
    ],
}
STALL_SECONDS = 15.0  # without a byte, after which a new connection is made
PAUSES = (0.5, 2.0, 5.0)  # seconds between tries that bring nothing new
CHUNK = 1 << 16
PARTIAL_CONTENT, PAST_THE_END = 206, 416  # HTTP statuses
WORTH_RETRYING = (408, 429, 500, 502, 503, 504)


class _Refused(Exception):
    """Trying again would not help."""


def fetch_named(name: str, progress: Progress) -> list[Path]:
    """The files of a data set. MNIST's are in the package, and the others are downloaded once."""
    if name == "mnist":
        return sorted(Path(__file__).with_name("mnist").glob("*.gz"))
    for downloadable in URLS:
        remove_leftovers(cache_folder() / downloadable)
    folder, files = cache_folder() / name, SHA256[name]
    return [fetch(URLS[name] + file, files[file], folder / file, progress) for file in files]


def fetch(url: str, sha256: str, path: Path, progress: Progress) -> Path:
    """Download a file unless it is there. It gets its name only once its checksum is right."""
    try:
        if not os.path.lexists(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            _download(url, sha256, path, progress)
            return path
        with path.open("rb") as file:
            if _checksum(file) == sha256:
                return path
    except _Refused as error:
        raise DarkpyError(
            f"cannot download {url}: {error}\n"
            f"help: try again, or fetch it by hand and save it as {path}"
        ) from None
    except OSError as error:
        raise DarkpyError(f"cannot use {path}: {error.strerror}") from None
    raise DarkpyError(
        f"{path} is not the file at {url}: its checksum is wrong\n"
        "help: move or delete it, and darkpy will download the right one"
    )


def _download(url: str, sha256: str, path: Path, progress: Progress) -> None:
    arrived = path.with_name(f".{sha256[:32]}.download")
    arrived.touch()
    is_worth_keeping = True
    try:
        with arrived.open("r+b") as file:
            # An earlier run's bytes may be the wrong ones, so they earn a second go from the start.
            for _ in range(2 if file.seek(0, os.SEEK_END) else 1):
                _receive_with_retries(url, file, f"downloading {path.name}", progress)
                if _checksum(file) == sha256:
                    file.seek(0)
                    with write_atomically(path) as whole:
                        shutil.copyfileobj(file, whole)
                    is_worth_keeping = False
                    return
                file.truncate(file.seek(0))
            raise _Refused("what came has the wrong checksum")
    finally:
        with suppress(OSError):  # another process has deleted it, or has it open on Windows
            if not (is_worth_keeping and arrived.stat().st_size):
                arrived.unlink()


def _receive_with_retries(url: str, file: BinaryIO, what: str, progress: Progress) -> None:
    import requests
    import urllib3

    pauses, most = list(PAUSES), file.tell()
    while True:
        try:
            return _receive(url, file, what, progress)
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            if (size := file.seek(0, os.SEEK_END)) > most:
                pauses, most = list(PAUSES), size
            elif pauses:
                time.sleep(pauses.pop(0))
            else:
                kept = f"; the {size:,} bytes that came are kept" if size else ""
                raise _Refused(f"{error}{kept}") from None
            log.info("%s: the connection failed at %s bytes; trying again", what, f"{size:,}")


def _receive(url: str, file: BinaryIO, what: str, progress: Progress) -> None:
    """Ask for the bytes from the file's position on, and write them."""
    import requests

    headers = {"Accept-Encoding": "identity", "Range": f"bytes={file.tell()}-"}
    with requests.get(url, headers=headers, stream=True, timeout=STALL_SECONDS) as response:
        if response.status_code == PAST_THE_END:
            return
        if response.status_code in WORTH_RETRYING:
            response.raise_for_status()
        if not response.ok:
            raise _Refused(f"{response.status_code} {response.reason}")
        if response.status_code != PARTIAL_CONTENT:  # this server can only start again
            file.seek(0)
        total = file.tell() + (response.raw.length_remaining or 0)
        while chunk := response.raw.read1(CHUNK, decode_content=False):  # whatever has come
            file.write(chunk)
            file.flush()
            progress(what, file.tell(), max(total, file.tell()))


def _checksum(file: BinaryIO) -> str:
    file.seek(0)
    digest = hashlib.sha256()
    while chunk := file.read(CHUNK):
        digest.update(chunk)
    return digest.hexdigest()
