"""What the words in the name of a file, a folder or a column say."""

import re
from functools import lru_cache

SPLITS = ("train", "validation", "test")
UNLABELLED = "unlabelled"  # a part of a download that is there only to be predicted
PLAIN_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
SPLIT_WORDS = {
    **PLAIN_SPLIT_NAMES,
    **dict.fromkeys(("trainval", "trn"), "train"),
    **dict.fromkeys(("validate", "validating", "dev", "eval", "evaluation"), "validation"),
    **dict.fromkeys(("tests", "tst", "holdout"), "test"),
    **dict.fromkeys(("pred", "predict", "prediction", "unlabeled", "unlabelled"), UNLABELLED),
}
FILLER = re.compile(r"(data)?(sets?)?(images|imgs?)?$")  # as in trainset and testdata
# These words tell what kind of file a folder holds, rather than which part of the data.
PICTURE_WORDS = {"images", "image", "imgs", "img", "jpegimages", "photos", "pictures"}
LABEL_WORDS = {
    *("label", "labels", "annotation", "annotations", "annot", "annots", "xml", "xmls", "txt"),
    *("json", "mask", "masks", "segmentation", "segmentations", "gt", "ground", "truth"),
}


@lru_cache(maxsize=1024)
def words_of(text: str) -> tuple[str, ...]:
    """`img12_hotDog` has the words img, 12, hot and dog."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)
    return tuple(re.findall(r"\d+|[^\W\d_]+", spaced.lower())) or (text,)


@lru_cache(maxsize=1024)
def split_named(text: str) -> str | None:
    """The one split that a word of `text` names, as in `seg_train`, `testSet` and `val2017`."""
    splits = {SPLIT_WORDS.get(FILLER.sub("", word)) for word in words_of(text)} - {None}
    return splits.pop() if len(splits) == 1 else None


@lru_cache(maxsize=1024)
def subject_of(text: str) -> tuple[str, ...]:
    """Its words without those for kinds of file: images/train and train_labels have one subject."""
    return tuple(w for w in words_of(text) if w not in PICTURE_WORDS and w not in LABEL_WORDS)


def is_for_labels(name: str) -> bool:
    return not LABEL_WORDS.isdisjoint(words_of(name))
