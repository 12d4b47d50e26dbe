"""Images as arrays: [height, width, 3] in the order BGR, or without `is_color` [height, width]."""

import io
from collections.abc import Sequence
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from paddle_dist.vision.image import FilePath, decode, upright_rgb
from paddle_dist.vision.transforms import functional

Image = NDArray[Any]


def _load(source: FilePath | IO[bytes], name: FilePath, is_color: bool) -> Image:
    image = upright_rgb(decode(source, name))
    return np.asarray(image)[..., ::-1].copy() if is_color else np.array(image.convert("L"))


def load_image(file: FilePath, is_color: bool = True) -> Image:
    """The image in a file."""
    return _load(file, file, is_color)


def load_image_bytes(bytes: bytes, is_color: bool = True) -> Image:
    """The image in a file's contents."""
    return _load(io.BytesIO(bytes), "load_image_bytes", is_color)


def resize_short(im: Image, size: int) -> Image:
    """Scaled so that its shorter side is `size`."""
    resized: Image = functional.resize(im, [size * side // min(im.shape[:2]) for side in im.shape[:2]], "bicubic")
    return resized


def to_chw(im: Image, order: Sequence[int] = (2, 0, 1)) -> Image:
    """With its axes in that order: by default, the channels first."""
    return im.transpose(order)


def _margins(call: str, im: Image, size: int) -> tuple[int, int]:
    height, width = im.shape[:2]
    if size <= 0 or size > height or size > width:
        raise ValueError(
            f"{call}: size={size} does not fit in an image of the shape {list(im.shape)}; resize it first."
        )
    return height - size, width - size


def center_crop(im: Image, size: int, is_color: bool = True) -> Image:
    """The square in the middle. The array's own shape says whether it has colours."""
    rows, columns = _margins("center_crop", im, size)
    top, left = rows // 2, columns // 2
    return im[top : top + size, left : left + size]


def random_crop(im: Image, size: int, is_color: bool = True) -> Image:
    """A square at a place that `numpy.random` draws."""
    top, left = (np.random.randint(margin + 1) for margin in _margins("random_crop", im, size))
    return im[top : top + size, left : left + size]


def left_right_flip(im: Image, is_color: bool = True) -> Image:
    """Its mirror image."""
    return im[:, ::-1]


def simple_transform(
    im: Image, resize_size: int, crop_size: int, is_train: bool, is_color: bool = True, mean: ArrayLike | None = None
) -> Image:
    """Resized and cropped, with the channels first, in float32, less a `mean` for each channel or each pixel.

    For training, the crop is random, and is flipped half of the time.
    """
    im = (random_crop if is_train else center_crop)(resize_short(im, resize_size), crop_size)
    if is_train and np.random.randint(2) == 0:
        im = left_right_flip(im)
    im = np.array(to_chw(im) if im.ndim == 3 else im, np.float32, order="C")
    if mean is not None:
        mean = np.asarray(mean, np.float32)
        im -= mean[:, None, None] if mean.ndim == 1 and im.ndim == 3 else mean
    return im


def load_and_transform(
    filename: FilePath,
    resize_size: int,
    crop_size: int,
    is_train: bool,
    is_color: bool = True,
    mean: ArrayLike | None = None,
) -> Image:
    """`simple_transform` of the image in a file."""
    return simple_transform(load_image(filename, is_color), resize_size, crop_size, is_train, is_color, mean)
