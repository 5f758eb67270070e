"""Good photos that are stored in odd ways, and deep pictures that Pillow alone misreads."""

import io
import struct

import numpy as np
import pillow_heif
import pytest
from data_helpers import noise, photo, save
from PIL import Image

from darkpy.data.pictures.images import UnreadableImage, View, preprocess, preprocess_with_size

VIEW = View(8, 8, 3)
DEEP = np.random.default_rng(0).integers(0, 65536, (8, 8, 3), np.uint16)


@pytest.mark.parametrize("orientation", [1, 6])
def test_heic_is_read_upright(tmp_path, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    pillow_heif.from_pillow(photo(0)).save(tmp_path / "a.heic", quality=95, exif=exif.tobytes())
    pixels, size = preprocess_with_size(tmp_path / "a.heic", VIEW)
    shown = photo(0).rotate(-90 * (orientation == 6), expand=True)
    assert size == shown.size and abs(pixels - preprocess(shown, VIEW).astype(int)).mean() < 3


def test_a_mistyped_exif_tag_does_not_hide_the_orientation(tmp_path):
    orientation = struct.pack(">HHIHH", 274, 3, 1, 8, 0)
    resolution_as_text = struct.pack(">HHI4s", 283, 2, 4, b"300")
    exif = b"Exif\0\0MM\0*" + struct.pack(">IH", 8, 2) + orientation + resolution_as_text + bytes(4)
    odd, plain = save(tmp_path / "a.jpg", photo(0), exif=exif), save(tmp_path / "b.jpg", photo(0))
    assert abs(preprocess(odd, VIEW) - np.rot90(preprocess(plain, VIEW)).astype(int)).max() <= 2


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("side", [16, 600])
def test_a_jpeg_needs_no_end_marker_but_all_the_rest(tmp_path, side, progressive):
    whole = save(tmp_path / "a.jpg", noise(0, (side, side, 3)), progressive=progressive)
    cut = tmp_path / "b.jpg"
    cut.write_bytes(whole.read_bytes()[:-2])
    assert np.array_equal(preprocess(cut, VIEW), preprocess(whole, VIEW))
    cut.write_bytes(whole.read_bytes()[:-20])
    with pytest.raises(UnreadableImage):
        preprocess(cut, VIEW)


def test_a_jpeg_of_200_megapixels(tmp_path):
    path = save(tmp_path / "a.jpg", Image.new("L", (16_320, 12_240), 90))
    pixels, size = preprocess_with_size(path, VIEW)
    assert size == (16_320, 12_240) and (pixels == 90).all()


@pytest.mark.parametrize("plain", [False, True])
def test_a_deep_ppm_keeps_its_low_bits(tmp_path, plain):
    body = " ".join(map(str, DEEP.ravel())).encode() if plain else DEEP.astype(">u2").tobytes()
    (tmp_path / "a.ppm").write_bytes((b"P3" if plain else b"P6") + b"\n8 8\n65535\n" + body)
    assert np.array_equal(preprocess(tmp_path / "a.ppm", VIEW), DEEP)


def tiff(path, planes, photometric, bits=16):
    """8x8 pixels of 16 bits, with a strip for each plane."""
    count, file = len(planes), io.BytesIO()
    file.write(b"II*\0" + struct.pack("<I", 32 + 128 * count))
    file.write(struct.pack("<6I", 32, 160, 288, 128, 128, 128) + planes.astype("<u2").tobytes())
    tags = {256: 8, 257: 8, 258: bits, 262: photometric, 277: count, 284: 1 + (count > 1)}
    entries = [(tag, 3, 1, value) for tag, value in tags.items()]
    entries += [(273, 4, count, 8 if count > 1 else 32), (279, 4, count, 20 if count > 1 else 128)]
    file.write(struct.pack("<H", len(entries)))
    file.writelines(struct.pack("<HHII", *entry) for entry in sorted(entries))
    path.write_bytes(file.getvalue() + bytes(4))
    return path


def test_a_deep_tiff_is_read_right_or_refused_as_a_tiff(tmp_path):
    path, planes = tmp_path / "a.tif", DEEP.transpose(2, 0, 1)
    assert np.array_equal(preprocess(tiff(path, planes[:1], 0), VIEW)[..., 0], 65535 - planes[0])
    with pytest.raises(UnreadableImage, match="planar TIFF"):
        preprocess(tiff(path, planes, 2), VIEW)
    with pytest.raises(UnreadableImage, match="a TIFF that"):
        preprocess(tiff(path, planes[:1], 1, bits=14), VIEW)
