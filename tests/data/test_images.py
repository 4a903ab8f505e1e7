import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from ganfuse.engine.data.sides import Side
from ganfuse.engine.images import SUFFIXES, read_image, write_image
from ganfuse.errors import GanfuseError
from tests.data.samples import photo


def gap(one, other):
    assert one.shape == other.shape
    return np.abs(one.astype(float) - other).mean()


def test_pngsuite_equals_libpng(shared_data):
    files = sorted((shared_data / "formats/pngsuite").glob("*.png"))
    assert len(files) > 150
    for file in files:
        got, expected = read_image(file), np.atleast_3d(imagecodecs.png_decode(file.read_bytes()))
        # A grey file's one transparent value is not worth a second channel.
        expected = expected[:, :, :1] if got.shape[2] == 1 and "n0g" in file.name else expected
        assert got.dtype == expected.dtype and np.array_equal(got, expected), file.name
        assert Side().read(file).shape == (*got.shape[:2], 3)


def test_other_real_files_equal_pillow(shared_data):
    folders = [shared_data / "formats" / name for name in ("jpeg", "webp", "bmp", "exif")]
    files = [file for folder in folders for file in folder.iterdir() if file.suffix in SUFFIXES]
    assert len(files) > 20
    for file in files:
        got = read_image(file)
        mode = {1: "L", 3: "RGB", 4: "RGBA"}[got.shape[2]]
        expected = np.atleast_3d(ImageOps.exif_transpose(Image.open(file)).convert(mode))
        assert gap(got if got.dtype == np.uint8 else got / 257, expected) < 0.6, file.name


@pytest.mark.parametrize(
    ("name", "twin", "limit"),
    [
        ("jpeg/video-001.cmyk.jpeg", "jpeg/video-001.cmyk.png", 1),
        ("jpeg/video-005.gray.jpeg", "jpeg/video-005.gray.png", 1),
        ("bmp/video-001.bmp", "jpeg/video-001.png", 0.6),
        ("tiff/video-001-16bit.tiff", "jpeg/video-001.png", 0.6),
        ("tiff/video-001-tile-64x64.tiff", "tiff/video-001.tiff", 0),
        ("tiff/video-001-gray-16bit.tiff", "tiff/video-001-gray.tiff", 0.6),
        ("tiff/blue-purple-pink.lzwcompressed.tiff", "webp/blue-purple-pink.lossless.webp", 0),
        # Each of these shows its own digit. Upside down, they would differ by over 50.
        ("exif/Landscape_6.jpg", "exif/Landscape_1.jpg", 5),
        ("exif/Portrait_8.jpg", "exif/Portrait_1.jpg", 5),
    ],
)
def test_real_twins_agree(shared_data, name, twin, limit):
    assert gap(*(Side().read(shared_data / "formats" / n) for n in (name, twin))) <= limit


def test_real_tiffs_equal_libtiff(shared_data):
    files = sorted((shared_data / "formats/tiff").glob("*.tif*"))
    assert len(files) > 15
    for file in files:
        got = read_image(file)
        if "paletted" in file.name or "bw-" in file.name:
            expected = np.asarray(Image.open(file).convert("RGB" if got.shape[2] == 3 else "L"))
        else:
            expected = imagecodecs.tiff_decode(file.read_bytes())
        assert got.dtype == expected.dtype, file.name
        assert np.array_equal(got, np.atleast_3d(expected)), file.name


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    path = tmp_path / f"a{suffix}"
    stored = Image.fromarray(photo(0, 24, 40))
    stored.save(path, exif=exif, **({} if suffix == ".tif" else {"quality": 98, "lossless": True}))
    stored.getexif()[274] = orientation
    assert gap(read_image(path), np.asarray(ImageOps.exif_transpose(stored))) < 4


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.sampled_from(["uint8", "uint16", "int16", "int32", "float32", "float64"]),
    st.sampled_from([1, 2, 3, 4, 5, 64]),
    st.integers(1, 70),
    st.integers(1, 70),
)
def test_tiff_keeps_any_array(tmp_path_factory, dtype, channels, height, width):
    array = np.random.default_rng(0).uniform(0, 250, (height, width, channels)).astype(dtype)
    path = tmp_path_factory.getbasetemp() / "round.tif"
    write_image(path, array)
    got = read_image(path)
    assert got.dtype == dtype and np.array_equal(got, array)


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_png_keeps_sixteen_bits(tmp_path, channels):
    array = photo(0, channels=channels) * np.uint16(251)
    write_image(tmp_path / "é a.png", array)
    assert np.array_equal(read_image(tmp_path / "é a.png"), array)


def test_a_format_that_would_lose_data_is_refused(tmp_path):
    with pytest.raises(GanfuseError, match="cannot hold 3 channels of uint16"):
        write_image(tmp_path / "a.jpg", np.zeros((4, 4, 3), np.uint16))
    assert not list(tmp_path.iterdir())


def test_bands_are_found_first_or_last(tmp_path):
    bands = photo(0, 40, 48, 6).astype(">u2")
    first = bands.transpose(2, 0, 1)
    np.save(tmp_path / "a.npy", bands)
    np.save(tmp_path / "b.npy", first)
    tifffile.imwrite(tmp_path / "c.tif", bands)
    tifffile.imwrite(tmp_path / "d.tif", first)
    tifffile.imwrite(tmp_path / "e.tif", first, imagej=True, metadata={"axes": "CYX"})
    tifffile.imwrite(tmp_path / "f.tif", first, planarconfig="separate", compression="lzw")
    for file in tmp_path.iterdir():
        assert np.array_equal(read_image(file), bands), file.name


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((16, 16, 16), None),
        ((70, 80, 90), None),
        ((100, 32, 32), None),
        ((2, 5, 32, 32), None),
        ((5, 32, 32), "ZYX"),
    ],
)
def test_volumes_are_refused(tmp_path, shape, axes):
    volume = np.zeros(shape, np.uint16)
    tifffile.imwrite(tmp_path / "v.tif", volume, metadata={"axes": axes} if axes else {})
    with pytest.raises(GanfuseError, match=r"v\.tif.*ambiguous"):
        read_image(tmp_path / "v.tif")


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".bmp", ".tif", ".npy"])
@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.9])
def test_a_cut_file_is_never_half_read(tmp_path, suffix, share):
    path = tmp_path / f"cut{suffix}"
    write_image(path, np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8))
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(GanfuseError, match="cut"):
        read_image(path)


def test_the_content_decides_the_format(tmp_path):
    write_image(tmp_path / "a.png", photo(0))
    assert np.array_equal(read_image((tmp_path / "a.png").rename(tmp_path / "a.jpg")), photo(0))


def test_odd_metadata_is_passed_over_quietly(tmp_path, capfd):
    Image.fromarray(photo(0)).save(tmp_path / "a.png", icc_profile=b"x" * 200)
    Image.new("L", (8, 4), 77).save(tmp_path / "a.jpg", exif=b"Exif\0\0not exif")
    assert np.array_equal(read_image(tmp_path / "a.jpg"), np.full((4, 8, 1), 77))
    assert np.array_equal(read_image(tmp_path / "a.png"), photo(0))
    assert not capfd.readouterr().err


def test_pickles_are_not_loaded(tmp_path):
    np.save(tmp_path / "a.npy", np.array([[{}]], object))
    with pytest.raises(GanfuseError, match=r"a\.npy"):
        read_image(tmp_path / "a.npy")


def test_the_pixel_limit_is_read_from_the_header(tmp_path):
    write_image(tmp_path / "a.png", photo(0))
    data = bytearray((tmp_path / "a.png").read_bytes())
    data[16:24] = struct.pack(">II", 30_000, 30_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "a.png").write_bytes(data)
    tifffile.imwrite(tmp_path / "a.tif", shape=(30_000, 30_000), dtype="uint8")
    np.lib.format.open_memmap(tmp_path / "a.npy", "w+", "uint8", (30_000, 30_000))
    for file in tmp_path.iterdir():
        with pytest.raises(GanfuseError, match="30000×30000, past the limit"):
            read_image(file)
        file.unlink()
