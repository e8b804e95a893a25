"""Image file formats: headers, the size limit, and pixels as they are stored.

Each format uses a decoder that reports corrupt data: libjpeg-turbo in strict mode for JPEG,
tifffile for TIFF, and OpenCV for the others. Pillow decodes the variants that those cannot.
"""

import io
import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import simplejpeg
import tifffile
from PIL import ExifTags, Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from ..errors import InputError

try:
    from imagecodecs import png_decode
except ImportError:  # GPU images lack it; OpenCV decodes the same pixels more slowly
    png_decode = None  # type: ignore[assignment]

MAX_PIXELS = 80_000_000
"""The size limit of an image. It is below the size at which Pillow starts to warn."""

BLACK_WHITE_PALETTE = np.array([[0, 0, 0], [255, 255, 255]], np.uint8)

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_FAX_COMPRESSIONS = (COMPRESSION.CCITTRLE, COMPRESSION.CCITTFAX3, COMPRESSION.CCITTFAX4)
_MAX_ROW_PAGED_BANDS = 32
_PLAIN_PNG_FIELDS = b"\x08\x02\0\0\0"
"""The end of the IHDR chunk of an 8-bit RGB file without interlacing."""
_END_OF_IMAGE = b"\xff\xd9"
_TURBOJPEG_SUBSAMPLINGS = ((1, 1), (2, 1), (1, 2), (2, 2), (4, 1), (1, 4))


class ImageHeader(NamedTuple):
    """The metadata of an image file.

    Attributes:
        width, height: The stored size.
        orientation: The EXIF orientation; 1 is upright.
        format: Pillow's name of the format, such as ``PNG``, ``JPEG`` or ``TIFF``.
        is_indexed: Whether the file has a palette or one bit per pixel.
        has_alpha: Whether the file declares transparency.
        is_premultiplied: Whether the colors are stored multiplied by the alpha channel.
        max_value: The value of white, if the file declares one below the maximum of its dtype.
        is_inverted: Whether a TIFF stores white as 0 although its compression does not require it.
        sampling_factors: The horizontal and vertical sampling factor of each JPEG component.
        no_data: The fill value that a GeoTIFF declares.
    """

    width: int
    height: int
    orientation: int
    format: str
    is_indexed: bool
    has_alpha: bool
    is_premultiplied: bool = False
    max_value: int | None = None
    is_inverted: bool = False
    sampling_factors: tuple[tuple[int, int], ...] = ()
    no_data: float | None = None

    def get_size(self, orientation: int) -> tuple[int, int]:
        """Return the width and height after ``orientation`` is applied."""
        return (self.height, self.width) if orientation > 4 else (self.width, self.height)


def read_header(path: str | Path) -> ImageHeader:
    """Read the metadata of an image without decoding its pixels.

    Raises:
        InputError: The file is unreadable, contains several frames, or exceeds ``MAX_PIXELS``.
    """
    with _convert_errors(path):
        with open(path, "rb") as file:
            is_tiff = file.read(4) in _TIFF_SIGNATURES
        header, frame_count = (_read_tiff_header if is_tiff else _read_pillow_header)(path)
    if header.width * header.height > MAX_PIXELS:
        raise _build_size_error(path)
    if frame_count > 1:
        raise InputError(f"{path} contains {frame_count} pages or frames. Save one in each file.")
    return header if header.orientation in range(1, 9) else header._replace(orientation=1)


def decode_image(path: str | Path, header: ImageHeader, *, grayscale: bool = False) -> np.ndarray:
    """Decode all bands in their stored dtype, without applying the EXIF orientation.

    Args:
        path: The file.
        header: The result of :func:`read_header`.
        grayscale: Let the decoder drop the color of an opaque image, where it can.

    Returns:
        (H, W) or (H, W, bands). Colors come first, in BGR order; palettes and CMYK are converted.
    """
    with _convert_errors(path):
        if header.format == "TIFF":
            return _decode_tiff(path)
        content = Path(path).read_bytes()
        if header.format == "JPEG":
            return _decode_jpeg(content, header, grayscale)
        # OpenCV misreads a BMP with the 12-byte header of OS/2, or with 16 bits per pixel.
        if header.format == "BMP" and (content[14] == 12 or content[28] == 16):
            return _decode_with_pillow(content)
        is_plain_png = header.format == "PNG" and content[24:29] == _PLAIN_PNG_FIELDS
        flags = cv2.IMREAD_UNCHANGED
        if grayscale and not header.has_alpha:
            flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
        elif is_plain_png and not header.has_alpha and png_decode is not None:
            return cv2.cvtColor(png_decode(content), cv2.COLOR_RGB2BGR)
        pixels = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
        if pixels is None:
            raise ValueError(f"its {header.format} data is corrupt or truncated")
        if header.has_alpha and pixels.ndim == 2:  # OpenCV ignores a transparent gray level
            with Image.open(path) as image:
                is_opaque = np.asarray(image.convert("RGBA"))[..., 3] > 0
            return np.dstack([pixels, is_opaque.astype(pixels.dtype) * np.iinfo(pixels.dtype).max])
        return pixels


def decode_indexed_image(path: str | Path, header: ImageHeader) -> tuple[np.ndarray, np.ndarray]:
    """Decode a file with ``header.is_indexed`` to (H, W) indices and an (N, 3) RGB palette."""
    with _convert_errors(path):
        if header.format == "TIFF":
            with tifffile.TiffFile(path) as file:
                page = file.pages.first
                return _decode_tiff_page(page), _get_tiff_palette(page)
        with Image.open(path) as image:
            palette = np.array(image.getpalette() or BLACK_WHITE_PALETTE, np.uint8).reshape(-1, 3)
            return np.asarray(image).astype(np.uint8, copy=False), palette


def split_bands(header: ImageHeader, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Split decoded pixels into (H, W, 1 or 3) colors and the (H, W) alpha channel, if any."""
    pixels = np.atleast_3d(pixels)
    color_count = 3 if pixels.shape[2] >= 3 else 1
    has_alpha = header.has_alpha and pixels.shape[2] > color_count
    return pixels[..., :color_count], pixels[..., color_count] if has_alpha else None


def has_data_bands(header: ImageHeader, pixels: np.ndarray) -> bool:
    """Return whether a band after the colors is neither an alpha channel nor constant."""
    if header.format not in ("TIFF", "array") or header.has_alpha or pixels.ndim == 2:
        return False
    extra_bands = pixels[..., 3 if pixels.shape[2] >= 3 else 1 :]
    return bool((extra_bands != extra_bands[0, 0]).any())


def swap_red_and_blue(pixels: np.ndarray) -> np.ndarray:
    """Exchange the first and the third band of (H, W, bands) pixels."""
    swapped = pixels.copy()  # several times faster than an index array
    swapped[..., 0], swapped[..., 2] = pixels[..., 2], pixels[..., 0]
    return swapped


def apply_exif_orientation(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Rotate and mirror stored pixels as the EXIF ``orientation`` prescribes."""
    if orientation > 4:
        pixels = pixels.swapaxes(0, 1)
    axes = ((), (1,), (0, 1), (0,))[(orientation - 1) % 4]
    return np.ascontiguousarray(np.flip(pixels, axes))


def _build_size_error(path: str | Path) -> InputError:
    return InputError(f"{path} has more than {MAX_PIXELS:,} pixels. Resize it or split it.")


@contextmanager
def _convert_errors(path: str | Path) -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError:
        raise _build_size_error(path) from None
    except MemoryError:
        raise
    except Exception as error:  # the exception types differ between the codecs
        raise InputError(f"Cannot read {path} ({error}). Replace or remove the file.") from error


def _read_pillow_header(path: str | Path) -> tuple[ImageHeader, int]:
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        image = Image.open(path)
    with image:
        exif, orientation = Image.Exif(), 1  # `getexif` would decode a whole PNG
        with suppress(SyntaxError, struct.error, ValueError):  # viewers ignore invalid EXIF data
            exif.load(image.info.get("exif", b""))
            orientation = exif.get(ExifTags.Base.Orientation, 1)
        max_value = None
        if image.format == "PPM" and isinstance(arguments := image.tile[0].args, tuple):
            max_value = arguments[1] if image.tile[0].codec_name == "ppm" else None
        is_jpeg = image.format in ("JPEG", "MPO")  # further MPO frames are previews or depth maps
        header = ImageHeader(
            *image.size,
            orientation,
            format="JPEG" if is_jpeg else str(image.format),
            is_indexed=image.mode in ("1", "P"),
            has_alpha=image.has_transparency_data,
            max_value=None if max_value == 65535 else max_value,
            sampling_factors=tuple(component[1:3] for component in getattr(image, "layer", ())),
        )
        return header, 1 if is_jpeg else getattr(image, "n_frames", 1)


def _read_tiff_header(path: str | Path) -> tuple[ImageHeader, int]:
    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        bit_depth, is_palette = page.bitspersample, page.photometric == PHOTOMETRIC.PALETTE
        is_packed = bit_depth % 8 and bit_depth > 1 and not is_palette
        header = ImageHeader(
            page.imagewidth,
            page.imagelength,
            int(page.tags.valueof("Orientation", 1)),
            format="TIFF",
            is_indexed=is_palette or bit_depth == 1,
            has_alpha=page.extrasamples in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,)),
            is_premultiplied=page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,),
            max_value=2**bit_depth - 1 if is_packed else None,
            is_inverted=_get_photometric(page) == PHOTOMETRIC.MINISWHITE
            and page.compression not in _FAX_COMPRESSIONS,
            no_data=page.nodata if "GDAL_NODATA" in page.tags else None,
        )
        if shape := _get_row_paged_shape(file):
            return header._replace(width=shape[1], height=shape[0]), 1
        # Thumbnails, overviews and no-data masks are not pages.
        other_pages = (frame.aspage() for frame in file.pages[1:])
        return header, 1 + sum(not (other.is_reduced or other.is_mask) for other in other_pages)


def _get_row_paged_shape(file: tifffile.TiffFile) -> tuple[int, ...] | None:
    """Return the (H, W, bands) of an array that tifffile stored with a page for each row.

    It does that by default unless there are 1, 3 or 4 bands.
    """
    page = file.pages.first
    if page.is_shaped and page.ndim == 2 and page.imagewidth <= _MAX_ROW_PAGED_BANDS:
        shape = file.series[0].shape
        if shape[1:] == page.shape and shape[2] < min(shape[:2]):
            return shape
    return None


def _get_photometric(page: tifffile.TiffPage) -> PHOTOMETRIC:
    """Return the color space of the array that tifffile decodes."""
    if page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG:
        return PHOTOMETRIC.RGB  # the JPEG decoder converts it
    is_boolean_array = page.bitspersample == 1 and page.software.startswith("tifffile")
    if page.photometric == PHOTOMETRIC.MINISWHITE and is_boolean_array:
        return PHOTOMETRIC.MINISBLACK  # tifffile stores True as 1, but declares 0 as white
    return PHOTOMETRIC(page.photometric)


def _decode_tiff_page(page: tifffile.TiffPage) -> np.ndarray:
    data_end = max(offset + size for offset, size in zip(page.dataoffsets, page.databytecounts))
    if data_end > page.parent.filehandle.size:
        raise ValueError("its TIFF data is truncated")
    pixels = page.asarray(maxworkers=1)
    if page.axes == "SYX":  # one plane per band
        pixels = np.moveaxis(pixels, 0, -1)
    if pixels.dtype == bool:  # 1 is white in the result
        return (pixels ^ (_get_photometric(page) == PHOTOMETRIC.MINISWHITE)).astype(np.uint8)
    return pixels


def _get_tiff_palette(page: tifffile.TiffPage) -> np.ndarray:
    if page.colormap is None:
        return BLACK_WHITE_PALETTE
    return (page.colormap.T >> (8 if page.colormap.max() > 255 else 0)).astype(np.uint8)


def _decode_tiff(path: str | Path) -> np.ndarray:
    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        pixels = file.asarray() if _get_row_paged_shape(file) else _decode_tiff_page(page)
        photometric = _get_photometric(page)
        if photometric == PHOTOMETRIC.PALETTE or page.bitspersample == 1:
            bands = np.atleast_3d(pixels)
            pixels = np.dstack([_get_tiff_palette(page)[bands[..., 0]], bands[..., 1:]])
        elif photometric == PHOTOMETRIC.MINISWHITE and pixels.dtype.kind == "u":
            pixels = 2**page.bitspersample - 1 - pixels
        elif photometric == PHOTOMETRIC.SEPARATED and pixels.dtype.kind == "u":
            white = np.iinfo(pixels.dtype).max
            rgb = (white - pixels[..., :3]) * (1 - pixels[..., 3:4] / np.float32(white))
            pixels = np.dstack([rgb.round().astype(pixels.dtype), pixels[..., 4:]])
        elif photometric not in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB):
            raise ValueError(f"its color space is {photometric.name}, not gray, RGB or CMYK")
    return swap_red_and_blue(pixels) if pixels.ndim == 3 and pixels.shape[2] >= 3 else pixels


def _decode_with_pillow(content: bytes) -> np.ndarray:
    with Image.open(io.BytesIO(content)) as image:
        if image.mode in ("1", "L"):
            return np.array(image.convert("L"))
        return cv2.cvtColor(np.asarray(image.convert("RGB")), cv2.COLOR_RGB2BGR)


def _decode_jpeg(content: bytes, header: ImageHeader, grayscale: bool) -> np.ndarray:
    (luma_x, luma_y), *chroma_factors = header.sampling_factors[:3]
    subsamplings = {(luma_x / x, luma_y / y) for x, y in chroma_factors}
    if len(subsamplings) > 1 or not subsamplings.issubset(_TURBOJPEG_SUBSAMPLINGS):
        # Pillow accepts a scan that ends early. Only then do appended bytes change the pixels.
        data = _normalize_jpeg(content)
        pixels = _decode_with_pillow(data + b"\0" * 64 + _END_OF_IMAGE)
        if not np.array_equal(pixels, _decode_with_pillow(data + b"\x55" * 64 + _END_OF_IMAGE)):
            raise ValueError("its JPEG data is truncated")
        return pixels
    colorspace = "GRAY" if grayscale or not chroma_factors else "BGR"

    def decode_in_strict_mode(data: bytes) -> np.ndarray:
        pixels = simplejpeg.decode_jpeg(data, colorspace, strict=True)
        return pixels[..., 0] if colorspace == "GRAY" else pixels

    with suppress(ValueError):
        return decode_in_strict_mode(content)
    data = _normalize_jpeg(content)
    with suppress(ValueError):  # the first byte of the removed padding may have been data
        return decode_in_strict_mode(data + b"\0" + _END_OF_IMAGE)
    return decode_in_strict_mode(data + _END_OF_IMAGE)


def _normalize_jpeg(content: bytes) -> bytes:
    """Return ``content`` up to its end marker, without the deviations of camera firmware.

    Strict decoding rejects those: filler between header segments, an unknown JFIF version, unset
    scan parameters, and zero padding before a marker. Such zeros can also be data, so decode the
    original content first.
    """
    segments, offset, is_sequential = [content[:2]], 2, False
    while match := re.compile(rb"\xff([^\x00\xff])(..)", re.DOTALL).search(content, offset):
        offset = match.start(2) + int.from_bytes(match[2])
        segments.append(content[match.start() : offset])
        is_sequential |= match[1] in b"\xc0\xc1"
        if segments[-1][4:9] == b"JFIF\0":
            segments[-1] = segments[-1][:9] + b"\x01" + segments[-1][10:]
        if match[1] == b"\xda":  # start of scan
            if is_sequential:
                segments[-1] = segments[-1][:-3] + b"\x00\x3f\x00"
            break
    scans, end_marker, _ = content[offset:].partition(_END_OF_IMAGE)
    if not (end_marker or is_sequential):  # whole scans may be missing
        raise ValueError("its JPEG data is truncated")
    intervals = re.split(rb"(\xff[\xd0-\xd7])", scans)  # at the restart markers
    return b"".join([*segments, *map(_strip_zero_padding, intervals)])


def _strip_zero_padding(data: bytes) -> bytes:
    if not data.endswith(bytes(3)):
        return data
    data = data.rstrip(b"\0")
    return data + b"\0" if data.endswith(b"\xff") else data  # a data byte 0xFF is followed by 0
