"""The data sets known by name: MNIST is in the package, the others are downloaded once."""

from pathlib import Path

from darkpy.data.cache_settings import cache_folder
from darkpy.data.progress import Progress
from darkpy.data.sources.archives import open_archive
from darkpy.data.sources.binary import read_cifar, read_idx_files
from darkpy.data.sources.downloads import fetch
from darkpy.data.sources.listing import Listings
from darkpy.data.sources.tree import Folder
from darkpy.files import remove_leftovers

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


def read_named(name: str, progress: Progress) -> Listings:
    if name == "mnist":
        folder = Path(__file__).parents[1] / "mnist"
        return read_idx_files(str(folder), Folder(str(folder)).files, CLASSES[name])
    for downloadable in URLS:
        remove_leftovers(cache_folder() / downloadable)
    folder = cache_folder() / name
    paths = [
        fetch(URLS[name] + file, sha256, folder / file, progress)
        for file, sha256 in SHA256[name].items()
    ]
    if name == "cifar10":
        return read_cifar(open_archive(paths[0]))
    return read_idx_files(str(folder), {path.name: str(path) for path in paths}, CLASSES[name])
