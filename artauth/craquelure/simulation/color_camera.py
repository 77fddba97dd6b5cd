"""Simulate a color camera: relief under a moved light, a lens, a Bayer sensor, and compression.

It is harsher than `camera`, whose photographs the networks are trained on.
"""

import cv2
import numpy as np
from numpy.random import Generator

from artauth.craquelure.filters import (
    FloatArray,
    apply_band_pass,
    apply_blur,
    compute_log_brightness,
    convert_to_gray,
)
from artauth.craquelure.simulation.surfaces import generate_smooth_noise
from artauth.imaging.reader import RgbArray

_GAMMA = 2.2
_MAX_DISTORTION = 0.03
"""The largest displacement by the lens, in the corners, as a fraction of their radius."""
_MAX_TILT = 0.035
"""The largest displacement of a corner by perspective, as a fraction of the side."""
_SENSOR_MAX = 65535


def estimate_relief(rng: Generator, pixels: RgbArray) -> FloatArray:
    """Return a plausible height map, in pixels: cracks are grooves, and the paint is uneven."""
    lines = apply_band_pass(compute_log_brightness(convert_to_gray(pixels)), 0.7, 3)
    polarity = np.sign(np.power(lines, 3).sum())
    height, width = lines.shape
    impasto = generate_smooth_noise(rng, height, width, rng.uniform(4, 16), rng.uniform(4, 16))
    return np.asarray(-polarity * lines + rng.uniform(0.05, 0.2) * impasto, np.float32)


def photograph_surface(
    rng: Generator,
    pixels: RgbArray,
    relief: FloatArray,
    *,
    side: int,
    zoom: float = 1,
    degrees: float = 0,
) -> RgbArray:
    """Return a square photograph of the middle of `pixels`, rotated by `degrees`.

    Each call has another light, perspective, lens, focus, white balance, noise and JPEG quality.
    """
    radiance = np.asarray((pixels / 255) ** _GAMMA, np.float32)
    radiance *= _shade_relief(rng, relief)[..., None]
    image = _project_through_lens(rng, radiance, side, zoom, degrees)
    illumination = np.exp(
        rng.uniform(-0.3, 0.1) + 0.15 * generate_smooth_noise(rng, side, side, side)
    )
    image *= illumination[..., None] * rng.uniform(0.88, 1.12, 3).astype(np.float32)
    image = _expose_sensor(rng, apply_blur(image, rng.uniform(0.3, 1)))
    encoded = 255 * image ** (rng.uniform(0.8, 1.2) / _GAMMA)
    encoded += rng.uniform(0, 0.6) * (encoded - apply_blur(encoded, 1))
    options = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(80, 96))]
    _, jpeg = cv2.imencode(
        ".jpg", encoded[..., ::-1].clip(0, 255).round().astype(np.uint8), options
    )
    return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB), np.uint8)


def _shade_relief(rng: Generator, relief: FloatArray) -> FloatArray:
    """Return the Lambertian shading under a light from any side, 30 to 70 degrees high."""
    azimuth, elevation = rng.uniform(0, 2 * np.pi), np.radians(rng.uniform(30, 70))
    slope_y, slope_x = np.gradient(relief)
    slope = np.cos(azimuth) * slope_x + np.sin(azimuth) * slope_y
    return np.asarray((1 - slope / np.tan(elevation)).clip(0.1), np.float32)


def _project_through_lens(
    rng: Generator, radiance: FloatArray, side: int, zoom: float, degrees: float
) -> FloatArray:
    """Resample with perspective and radial distortion. Beyond the surface there is plain paint."""
    y, x = np.indices((side, side)) - (side - 1) / 2
    points = x + 1j * y
    points *= 1 + rng.uniform(-1, 1) * _MAX_DISTORTION * np.abs(points / points[0, 0]) ** 2
    tilt_x, tilt_y = rng.uniform(-1, 1, 2) * 2 * _MAX_TILT / side
    points *= np.exp(1j * np.radians(degrees)) / zoom / (1 + tilt_x * x + tilt_y * y)
    points += complex(*radiance.shape[1::-1]) / 2
    field = np.dstack([points.real, points.imag]).astype(np.float32)
    source = apply_blur(radiance, 0.35 / zoom) if zoom < 0.7 else radiance
    plain = cv2.GaussianBlur(radiance, (0, 0), 6)
    image = cv2.remap(plain, field, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
    cv2.remap(source, field, None, cv2.INTER_CUBIC, image, cv2.BORDER_TRANSPARENT)
    return np.asarray(image, np.float32)


def _expose_sensor(rng: Generator, image: FloatArray) -> FloatArray:
    """Sample the linear `image` through a Bayer filter, add shot and read noise, and demosaic."""
    mosaic = image[..., 1].copy()
    mosaic[::2, ::2], mosaic[1::2, 1::2] = image[::2, ::2, 0], image[1::2, 1::2, 2]
    full_well = np.exp(rng.uniform(np.log(2000), np.log(12_000)))
    electrons = rng.poisson(mosaic.clip(0) * full_well) + rng.normal(0, 2, mosaic.shape)
    raw = (_SENSOR_MAX * electrons / full_well).clip(0, _SENSOR_MAX).astype(np.uint16)
    return np.asarray(cv2.cvtColor(raw, cv2.COLOR_BayerRGGB2RGB) / _SENSOR_MAX, np.float32)
