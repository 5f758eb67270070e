"""Any picture file gives what a viewer shows."""

import struct
import zlib

import numpy as np
import pytest
from data_helpers import noise, photo, save
from PIL import Image

from darkpy.data.pictures.decoding import decode_all
from darkpy.data.pictures.images import UnreadableImage, View, invert, preprocess, stack
from darkpy.data.pictures.pixels import measure_appearance, unlike_training
from darkpy.data.source import list_images
from darkpy.errors import DarkpyError

RGB, GREY = View(8, 8, 3), View(8, 8, 1)


def png_bytes(width, height, depth, colour_type, rows):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    body = zlib.compress(b"".join(b"\0" + row for row in rows))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", body) + chunk(b"IEND", b"")
    )


@pytest.mark.parametrize("kind", ["PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM"])
def test_formats_are_read_whatever_the_extension(tmp_path, kind):
    path = save(tmp_path / "x.JPG", noise(0), format=kind, lossless=True)
    assert np.array_equal(preprocess(path, RGB), noise(0))


@pytest.mark.parametrize("options", [{}, {"subsampling": 0}, {"progressive": True}])
@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
@pytest.mark.parametrize("view", [View(31, 17, 3), View(31, 17, 1), View(20, 20, 3, "crop")])
def test_the_small_jpeg_shortcut_gives_pillows_pixels(tmp_path, options, mode, view):
    path = save(tmp_path / "x.jpg", photo(0, (31, 17)).convert(mode), **options)
    with Image.open(path) as image:
        assert np.array_equal(preprocess(path, view), preprocess(image.copy(), view))


@pytest.mark.parametrize("mode", ["1", "L", "P", "CMYK", "RGBA", "LA"])
def test_colour_modes(tmp_path, mode):
    image = Image.fromarray(noise(0)).convert(mode)
    path = save(tmp_path / "x.tif", image)
    assert np.array_equal(preprocess(path, RGB), image.convert("RGB"))
    assert np.array_equal(preprocess(path, GREY)[..., 0], image.convert("L"))


@pytest.mark.parametrize(("ink", "paper"), [(0, 255), (255, 0)])
def test_strokes_on_a_clear_ground_stay_visible(tmp_path, ink, paper):
    drawing = np.full((8, 8, 4), ink, np.uint8)
    drawing[..., 3] = np.eye(8) * 255
    result = preprocess(save(tmp_path / "x.png", drawing), GREY)[..., 0]
    assert np.array_equal(result, np.where(np.eye(8), ink, paper))


def test_a_palettes_clear_colour_is_white(tmp_path):
    image = Image.fromarray(np.eye(8, dtype=np.uint8)).convert("P")
    image.putpalette([0, 0, 0, 9, 9, 9])
    result = preprocess(save(tmp_path / "x.png", image, transparency=0), GREY)[..., 0]
    assert np.array_equal(result, np.where(np.eye(8), 9, 255))


@pytest.mark.parametrize("name", ["x.png", "x.tif", "x.pgm"])
def test_sixteen_bit_grey_keeps_every_bit(tmp_path, name):
    deep = np.random.default_rng(0).integers(0, 4096, (8, 8), np.uint16)
    path = save(tmp_path / name, deep)
    assert np.array_equal(preprocess(path, RGB), np.dstack([deep] * 3))
    assert abs(preprocess(path, View(1, 1, 1, "crop")).item() - deep.mean()) < 200


def test_sixteen_bit_colour_keeps_every_bit(tmp_path):
    deep = np.random.default_rng(0).integers(0, 65536, (8, 8, 3), np.uint16)
    rows = [row.astype(">u2").tobytes() for row in deep]
    (tmp_path / "x.png").write_bytes(png_bytes(8, 8, 16, 2, rows))
    assert np.array_equal(preprocess(tmp_path / "x.png", RGB), deep)
    luma = deep @ [0.299, 0.587, 0.114]
    assert abs(preprocess(tmp_path / "x.png", GREY)[..., 0] - luma).max() < 1


@pytest.mark.peer
@pytest.mark.parametrize("compression", [1, 5])  # none, LZW
def test_sixteen_bit_colour_tiff_as_opencv_writes_it(tmp_path, compression):
    import cv2

    deep = np.random.default_rng(0).integers(0, 65536, (8, 8, 3), np.uint16)
    path = str(tmp_path / "x.tif")
    cv2.imwrite(path, deep[..., ::-1], [cv2.IMWRITE_TIFF_COMPRESSION, compression])
    assert np.array_equal(preprocess(path, RGB), deep)


def test_mixed_depths_stack_at_the_same_brightness():
    images = stack([np.full((1, 1, 1), 255, np.uint8), np.full((1, 1, 1), 300, np.uint16)])
    assert images.ravel().tolist() == [65535, 300]
    assert invert(images).ravel().tolist() == [0, 65235]


@pytest.mark.parametrize("name", ["x.jpg", "x.png", "x.tif", "x.webp"])
def test_exif_rotation(tmp_path, name):
    upright, exif = photo(0, (32, 48)), Image.Exif()
    exif[274] = 6  # turn clockwise to view
    path = save(tmp_path / name, upright.transpose(Image.Transpose.ROTATE_90), exif=exif)
    assert abs(preprocess(path, View(32, 48, 3)) - np.asarray(upright, float)).mean() < 12


def test_a_large_photo_is_antialiased_and_decoded_small(tmp_path, monkeypatch):
    stripes = np.tile(np.array([0, 0, 255], np.uint8), (1500, 667))
    path = save(tmp_path / "x.jpg", stripes, quality=95)
    monkeypatch.setattr("darkpy.data.pictures.images.MAX_PIXELS", stripes.size // 50)
    assert abs(preprocess(path, View(64, 64, 1)) - 85.0).max() < 4


def test_resize_rules_on_a_net_that_is_not_square():
    bands = np.repeat(np.array([[10, 200, 60]], np.uint8), 40, axis=1).repeat(20, axis=0)  # 120x20
    stretched = preprocess(bands, View(12, 6, 1, "stretch"))[..., 0]
    assert stretched.shape == (6, 12) and stretched[0, [0, 5, 11]].tolist() == [10, 200, 60]
    assert (preprocess(bands, View(12, 6, 1, "crop"))[:, 1:-1] == 200).all()
    boxed = preprocess(bands, View(12, 6, 1, "letterbox"))[..., 0]
    assert (boxed[[0, 1, 4, 5]] == 128).all() and np.array_equal(boxed[2:4], stretched[:2])


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_without_antialiasing_corners_align_as_in_darknet(tmp_path, dtype):
    image = noise(0, (9, 12, 3)).astype(dtype)
    view = View(5, 5, 3, "crop", antialias=False)
    assert np.array_equal(preprocess(image, view), image[::2, 1:10:2])
    ramp = np.array([[0, 90]], dtype)
    assert preprocess(ramp, View(4, 1, 1, antialias=False)).ravel().tolist() == [0, 30, 60, 90]
    path = save(tmp_path / "x.jpg", noise(0, (401, 401, 3)))  # must not be decoded small
    with Image.open(path) as whole:
        assert np.array_equal(preprocess(path, view), np.asarray(whole)[::100, ::100])


def test_a_path_an_image_and_an_array_agree(tmp_path):
    path = save(tmp_path / "x.png", photo(0))
    assert np.array_equal(preprocess(path, RGB), preprocess(photo(0), RGB))
    assert np.array_equal(preprocess(path, RGB), preprocess(np.asarray(photo(0)), RGB))
    path = save(tmp_path / "x.jpg", photo(0, (800, 600)))
    with Image.open(path) as image:
        assert np.array_equal(preprocess(path, RGB), preprocess(image, RGB))
        assert image.size == (800, 600)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("threads", [1, 3])
def test_unreadable_files_are_reported_in_their_place(tmp_path, threads):
    jpeg = save(tmp_path / "good.jpg", noise(0, (200, 200, 3))).read_bytes()
    small = save(tmp_path / "small.jpg", noise(0, (16, 16, 3))).read_bytes()
    faults = {
        "empty.jpg": (b"", "empty"),
        "cut.jpg": (jpeg[: len(jpeg) // 2], "truncated"),
        "cut-small.jpg": (small[:-40], "truncated"),
        "page.jpg": (b"<html></html>", "not a JPEG"),
        "lying.png": (png_bytes(5000, 5000, 8, 0, [])[:-16], "truncated"),
        "lying.jpg": (small.replace(b"\x08\0\x10\0\x10", b"\x08\x20\0\x20\0"), "cannot hold"),
        "bomb.png": (png_bytes(11_000, 11_000, 8, 0, []), "limit"),
        "huge.png": (png_bytes(60_000, 60_000, 8, 0, []), "limit"),
    }
    for name, (content, _) in faults.items():
        (tmp_path / name).write_bytes(content)
    paths = [tmp_path / name for name in ["good.jpg", *faults, "missing.jpg", "small.jpg"] * 3]
    results = list(decode_all(paths, RGB, threads))
    assert [path for path, _ in results] == paths
    for path, result in results:
        if path.name in ("good.jpg", "small.jpg"):
            assert np.array_equal(result[0], preprocess(path, RGB))
        else:
            assert isinstance(result, UnreadableImage) and path.name in str(result)
            assert faults.get(path.name, (b"", "No such file"))[1] in result.reason


@pytest.mark.parametrize("wrong", [np.zeros((8, 8)), np.zeros((3, 8, 8), np.uint8), 7, None])
def test_what_is_not_a_picture_is_refused(wrong):
    with pytest.raises(DarkpyError):
        preprocess(wrong, RGB)


def test_listing_files_for_predict(tmp_path):
    for name in ["b/2.PNG", "a.png", ".hidden/x.png", "._a.png", "__MACOSX/x.png", "scan.dat"]:
        save(tmp_path / name, noise(0), format="PNG")
    (tmp_path / "notes.txt").write_text("BM is not a bitmap")
    found = list(list_images([tmp_path, "missing.txt"]))
    assert found == [*(str(tmp_path / n) for n in ["a.png", "b/2.PNG", "scan.dat"]), "missing.txt"]


def test_dark_on_light_is_unlike_light_on_dark():
    digits = np.zeros((20, 28, 28, 1), np.uint8)
    for i, digit in enumerate(digits):
        digit[6:22, 8 : 10 + i // 2] = 255
    appearance = measure_appearance([digits])
    on_grey_paper = (invert(digits[:1]) * 0.7).astype(np.uint8)
    remarks = unlike_training(
        np.concatenate([invert(digits[:1]), on_grey_paper, digits]), appearance
    )
    assert all("unlike the training data" in r and "--invert" in r for r in remarks[:2])
    assert remarks[2:] == [None] * 20


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_arrays_are_resized_to_the_bit_as_pillow_resizes_them(interpolation, monkeypatch):
    rng = np.random.default_rng(0)
    for _ in range(40):
        width, height, *size = rng.integers(1, 200, 4).tolist()
        pixels = rng.integers(0, 256, (height, width, 3), np.uint8)[:, ::-1]
        rule = rng.choice(["stretch", "crop", "letterbox"])
        view = View(*size, 3, rule, interpolation, rng.choice([1, 0.875]) if rule == "crop" else 1)
        found = []
        for least in (0, np.inf):
            monkeypatch.setattr("darkpy.data.pictures.images.WORTH_A_KERNEL", least)
            found.append(preprocess(pixels, view))
        assert np.array_equal(*found), (pixels.shape, view)
