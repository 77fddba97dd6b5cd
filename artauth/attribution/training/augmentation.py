"""Augment whole batches of shape (images, size, size, 3), on the device that holds them."""

import math

import torch
from torch import Tensor
from torch.nn import functional


def apply_random_affine(pixels: Tensor) -> Tensor:
    """Rotate by up to ±90°, zoom by 1 to 2 and mirror half, filling with black (Dobbs et al.)."""
    rotation_draw, zoom_draw, mirror_draw = torch.rand(3, len(pixels), device=pixels.device)
    angle, zoom, flip = (rotation_draw - 0.5) * math.pi, 1 + zoom_draw, (mirror_draw - 0.5).sign()
    cos, sin, zero = angle.cos() / zoom, angle.sin() / zoom, torch.zeros_like(zoom)
    matrices = torch.stack([cos * flip, -sin, zero, sin * flip, cos, zero], dim=1).view(-1, 2, 3)
    images = pixels.permute(0, 3, 1, 2).float()
    with torch.autocast(pixels.device.type, enabled=False):
        grid = functional.affine_grid(matrices, list(images.shape), align_corners=False)
        warped = functional.grid_sample(images, grid, align_corners=False)
    return warped.permute(0, 2, 3, 1).contiguous()


def sample_random_crops(pixels: Tensor, crop_size: int) -> Tensor:
    """Return one square crop per image. Half are mirrored, and exposure varies by up to ±10%.

    Nothing is resampled, because interpolation would blur the brushwork that training relies on.
    """
    image_count, device = len(pixels), pixels.device
    top, left = torch.randint(pixels.shape[1] - crop_size + 1, (2, image_count, 1), device=device)
    offsets = torch.arange(crop_size, device=device)
    is_unmirrored = torch.rand(image_count, 1, device=device) < 0.5
    rows, columns = top + offsets, left + torch.where(is_unmirrored, offsets, offsets.flip(0))
    image_indices = torch.arange(image_count, device=device)
    crops = pixels[image_indices[:, None, None], rows[:, :, None], columns[:, None, :]]
    exposure = 1 + 0.2 * (torch.rand(image_count, 1, 1, 1, device=device) - 0.5)
    return (crops * exposure).clamp(max=255)
