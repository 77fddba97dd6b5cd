"""Two autoencoders from a gray image to its crack map, and a classifier of cracks and drawn lines.

Neither autoencoder has skip connections past the code.
The attribute names and layer order of each module are the keys of `weights.safetensors`.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from artauth.craquelure.filters import BLACK_LEVEL


class Autoencoder(nn.Module):
    """A network whose code has one cell for each `stride` pixels of width and height."""

    stride: int
    encoder: nn.Module
    bottleneck: nn.Module
    decoder: nn.Module

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return each pixel's crack probability, the code, and an embedding of unit length.

        `pixels` is uint8 of shape (n, height, width), and both sides are multiples of 8.
        """
        code, embedding = self.encode(pixels[:, None].float())
        return self.decode(code), code, functional.normalize(embedding.float())

    def encode(self, gray: Tensor) -> tuple[Tensor, Tensor]:
        """Return the code and unnormalized embedding of `gray`, of shape (n, 1, height, width)."""
        code = self.bottleneck(self.encoder(gray))
        return code, code.mean((2, 3))

    def decode(self, code: Tensor) -> Tensor:
        """Return crack probabilities of shape (n, height, width)."""
        logits: Tensor = self.decoder(code)[:, 0]
        return logits.float().sigmoid()


class PaperAutoencoder(Autoencoder):
    """Table 1 of the paper: VGG19's first three blocks, from wide to narrow, and a decoder."""

    stride = 8

    def __init__(self) -> None:
        super().__init__()
        pool = nn.MaxPool2d(2)
        self.encoder = nn.Sequential(
            _InputScaling(),
            *_create_vgg_block(1, 256, 256),
            pool,
            *_create_vgg_block(256, 128, 128),
            pool,
            *_create_vgg_block(128, 64, 64, 64, 64),
            pool,
            *_create_vgg_block(64, 32),
        )
        self.bottleneck = nn.Sequential(*_create_vgg_block(32, 32))
        self.decoder = nn.Sequential(
            *_create_vgg_block(32, 64),
            *_create_upsampling_block(64, 64, stride=2),
            *_create_upsampling_block(64, 128, stride=1),
            *_create_upsampling_block(128, 128, stride=2),
            *_create_upsampling_block(128, 256, stride=2),
            nn.Conv2d(256, 1, 1),
        )
        # Without normalization layers, activations vanish under the default initialization.
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)


class SlimAutoencoder(Autoencoder):
    """A dilated autoencoder on local contrast, at 1/200 of the cost of `PaperAutoencoder`.

    Locally, a painted twig cannot be told from a crack. The code's first channel is therefore a
    gate: the log-odds that a wide neighborhood is craquelure. Its probability scales the crack map.
    """

    stride = 4
    projection: nn.Module

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            _LocalContrast(),
            _add_norm_and_relu(nn.Conv2d(2, 16, 6, 2, 2)),
            _add_norm_and_relu(nn.Conv2d(16, 32, 4, 2, 1)),
            *(_ResidualBlock(32, dilation) for dilation in (1, 2, 4, 2, 1)),
        )
        self.bottleneck = nn.Conv2d(32, 16, 1)
        self.decoder = nn.Sequential(
            _add_norm_and_relu(nn.Conv2d(16, 32, 3, padding=1)),
            _add_norm_and_relu(nn.Conv2d(32, 32, 3, padding=1)),
            nn.Conv2d(32, 16, 3, padding=1),
            nn.PixelShuffle(4),
        )
        self.texture = nn.Sequential(
            _add_norm_and_relu(nn.Conv2d(32, 48, 2, 2)), _add_norm_and_relu(nn.Conv2d(48, 96, 1))
        )
        self.neighbourhood = nn.Sequential(
            _add_norm_and_relu(nn.Conv2d(96, 16, 1)),
            nn.AvgPool2d((1, 11), 1, (0, 5), count_include_pad=False),
            nn.AvgPool2d((11, 1), 1, (5, 0), count_include_pad=False),
            _add_norm_and_relu(nn.Conv2d(16, 16, 1)),
            nn.Conv2d(16, 1, 1),
            nn.Upsample(scale_factor=2),
        )
        # Only the contrastive loss uses this head. `fit_embedding_head` replaces it after training.
        self.projection = nn.Sequential(
            nn.BatchNorm1d(96), nn.Linear(96, 256), nn.ReLU(), nn.Linear(256, 64)
        )

    def encode(self, gray: Tensor) -> tuple[Tensor, Tensor]:
        features = self.encoder(gray)
        texture = self.texture(features)
        code = torch.cat([self.neighbourhood(texture), self.bottleneck(features)], dim=1)
        return code, self.projection(functional.adaptive_avg_pool2d(texture, 1).flatten(1))

    def decode(self, code: Tensor) -> Tensor:
        gate = functional.interpolate(code[:, :1].float().sigmoid(), scale_factor=self.stride)
        return super().decode(code[:, 1:]) * gate[:, 0]


class LineClassifier(nn.Module):
    """Maps uint8 crops of shape (n, side, side) to the log-odds that each shows craquelure.

    Its `stem` has the layout of the first layers of `SlimAutoencoder.encoder`.
    """

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(*list(SlimAutoencoder().encoder.children())[:4])
        self.body = nn.Sequential(
            _add_norm_and_relu(nn.Conv2d(32, 48, 3, 2, 1)),
            _ResidualBlock(48, 1),
            _add_norm_and_relu(nn.Conv2d(48, 64, 3, 2, 1)),
            _ResidualBlock(64, 1),
        )
        self.head = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        features = self.stem(pixels[:, None].float())
        log_odds: Tensor = self.head(self.body(features).mean((2, 3)))
        return log_odds[:, 0].float()


class Decoder(nn.Module):
    """`Autoencoder.decode` as a module, for export to ONNX."""

    def __init__(self, network: Autoencoder) -> None:
        super().__init__()
        self.network = network

    def forward(self, code: Tensor) -> Tensor:
        return self.network.decode(code)


class _InputScaling(nn.Module):
    """Maps gray levels from [0, 256) to [-2, 2)."""

    def forward(self, gray: Tensor) -> Tensor:
        return gray / 64 - 2


class _LocalContrast(nn.Module):
    """High-pass filters log brightness into two channels: contrast-normalized, and unnormalized."""

    def forward(self, gray: Tensor) -> Tensor:
        with torch.autocast(gray.device.type, enabled=False):
            log_brightness = (gray + BLACK_LEVEL).log()
            detail = log_brightness - _compute_local_mean(log_brightness, 4)
            normalized = detail / (_compute_local_mean(detail.abs(), 8) + 0.004)
            return torch.cat([normalized, 4 * detail], dim=1)


class _ResidualBlock(nn.Module):
    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        self.change = nn.Sequential(
            nn.Conv2d(channels, channels, 3, padding=dilation, dilation=dilation, bias=False),
            nn.BatchNorm2d(channels),
        )

    def forward(self, features: Tensor) -> Tensor:
        return functional.relu(features + self.change(features))


def _compute_local_mean(values: Tensor, cell_size: int) -> Tensor:
    """Return the mean over 3 x 3 cells of `cell_size` pixels, interpolated to the input's size."""
    cell_means = functional.avg_pool2d(values, cell_size)
    smoothed = functional.avg_pool2d(cell_means, 3, 1, 1, count_include_pad=False)
    return functional.interpolate(smoothed, scale_factor=cell_size, mode="bilinear")


def _create_vgg_block(*channel_counts: int) -> list[nn.Module]:
    """Return a 3 x 3 convolution and a ReLU for each consecutive pair of `channel_counts`."""
    layers: list[nn.Module] = []
    for in_channels, out_channels in pairwise(channel_counts):
        layers += nn.Conv2d(in_channels, out_channels, 3, padding=1), nn.ReLU()
    return layers


def _create_upsampling_block(in_channels: int, out_channels: int, stride: int) -> list[nn.Module]:
    return [nn.ConvTranspose2d(in_channels, out_channels, 2 + stride, stride, padding=1), nn.ReLU()]


def _add_norm_and_relu(convolution: nn.Conv2d) -> nn.Sequential:
    """Return `convolution` followed by batch normalization, which replaces its bias, and a ReLU."""
    convolution.bias = None
    normalization = nn.BatchNorm2d(convolution.out_channels)
    return nn.Sequential(convolution, normalization, nn.ReLU(inplace=True))
