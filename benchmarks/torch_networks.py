"""PyTorch networks as their authors write them, to be exported. Each comes in a realistic size and a tiny one."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import nn
from torch.nn import functional

SAMPLES = 24


@dataclass
class Network:
    module: nn.Module
    samples: dict[str, torch.Tensor]  # by input; the first axis counts samples
    outputs: list[str]
    dynamic: dict[int, str] = field(default_factory=lambda: {0: "batch"})  # axes of every input


def images(size):
    """Noise at three scales, which is about as smooth as a normalised photograph."""
    octaves = [torch.randn(SAMPLES, 3, cells, cells) / cells**0.5 for cells in (3, 9, 27)]
    return 2 * sum(functional.interpolate(octave, size, mode="bicubic") for octave in octaves)


def sentences(length, vocabulary):
    """Token ids, padded with zeros, and where the tokens are."""
    present = torch.arange(length) < torch.randint(length // 4, length + 1, (SAMPLES, 1))
    return torch.randint(vocabulary // 30, vocabulary, (SAMPLES, length)) * present, present


def settled(module, samples):
    """Gives each batch normalisation random gains, and the statistics of what reaches it."""
    for norm in module.modules():
        if isinstance(norm, nn.BatchNorm2d):
            nn.init.uniform_(norm.weight, 0.7, 1.3)
            nn.init.normal_(norm.bias, std=0.2)
            norm.momentum = None
    with torch.no_grad():
        module.train()(samples[:8])
    return module


def conv_norm(inputs, outputs, taps, stride=1, groups=1, activation=nn.Identity):
    conv = nn.Conv2d(inputs, outputs, taps, stride, taps // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), activation())


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class SqueezeExcite(nn.Sequential):
    def __init__(self, channels):
        narrow = -(-channels // 32) * 8
        squeeze, excite = nn.Conv2d(channels, narrow, 1), nn.Conv2d(narrow, channels, 1)
        super().__init__(nn.AdaptiveAvgPool2d(1), squeeze, nn.ReLU(), excite, nn.Hardsigmoid())

    def forward(self, x):
        return x * super().forward(x)


def mobilenet_v3(tiny):
    # MobileNetV3-Small's blocks: taps, expanded channels, outputs, stride, and whether it squeezes and excites.
    blocks = [(3, 16, 16, 2, True), (3, 72, 24, 2, False), (3, 88, 24, 1, False), (5, 96, 40, 2, True)]
    if not tiny:
        blocks += [(5, 240, 40, 1, True)] * 2 + [(5, 120, 48, 1, True), (5, 144, 48, 1, True)]
        blocks += [(5, 288, 96, 2, True)] + [(5, 576, 96, 1, True)] * 2
    layers, channels = [conv_norm(3, 16, 3, 2, activation=nn.Hardswish)], 16
    for index, (taps, wide, outputs, stride, excites) in enumerate(blocks):
        activation = nn.ReLU if index < 3 else nn.Hardswish
        block = [conv_norm(channels, wide, 1, activation=activation)] if wide != channels else []
        block.append(conv_norm(wide, wide, taps, stride, wide, activation))
        block += [SqueezeExcite(wide)] * excites + [conv_norm(wide, outputs, 1)]
        layers.append((Residual if stride == 1 and outputs == channels else nn.Sequential)(*block))
        channels = outputs
    size, hidden, classes = (32, 32, 10) if tiny else (224, 1024, 1000)
    layers += [conv_norm(channels, 6 * channels, 1, activation=nn.Hardswish), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    layers += [nn.Linear(6 * channels, hidden), nn.Hardswish(), nn.Dropout(0.2), nn.Linear(hidden, classes)]
    samples = images(size)
    return Network(settled(nn.Sequential(*layers), samples), {"image": samples}, ["logits"])


class UNet(nn.Module):
    """Goes up by transposed convolutions and bilinear interpolation in turns."""

    def __init__(self, widths, classes):
        super().__init__()

        def twice(inputs, outputs):
            return nn.Sequential(*(conv_norm(n, outputs, 3, activation=nn.ReLU) for n in (inputs, outputs)))

        self.down = nn.ModuleList(map(twice, (3, *widths), widths))
        self.up, self.merge = nn.ModuleList(), nn.ModuleList()
        for level, (wide, narrow) in enumerate(zip(widths[:0:-1], widths[-2::-1], strict=True)):
            bilinear = nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True)
            self.up.append(bilinear if level % 2 else nn.ConvTranspose2d(wide, narrow, 2, 2))
            self.merge.append(twice(narrow + (wide if level % 2 else narrow), narrow))
        self.head = nn.Conv2d(widths[0], classes, 1)

    def forward(self, image):
        skipped = [self.down[0](image)]
        for down in self.down[1:]:
            skipped.append(down(functional.max_pool2d(skipped[-1], 2)))
        x = skipped.pop()
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat([skipped.pop(), up(x)], 1))
        return self.head(x)


def unet(tiny):
    samples = images(16 if tiny else 128)
    module = UNet((4, 8, 16) if tiny else (16, 32, 64, 128), 3)
    return Network(settled(module, samples), {"image": samples}, ["mask"])


@torch.library.custom_op("benchmarks::nms", mutates_args=())
def nms(boxes: torch.Tensor, scores: torch.Tensor, threshold: float) -> torch.Tensor:
    """Stands in for torchvision's operator, which need not be installed."""
    areas, left, kept = (boxes[:, 2:] - boxes[:, :2]).prod(1), scores.argsort(descending=True), []
    while len(left):
        best, left = left[0], left[1:]
        sides = boxes[left, 2:].minimum(boxes[best, 2:]) - boxes[left, :2].maximum(boxes[best, :2])
        shared = sides.clamp(min=0).prod(1)
        left = left[shared <= threshold * (areas[best] + areas[left] - shared)]
        kept.append(int(best))
    return torch.tensor(kept, dtype=torch.int64)


@nms.register_fake
def _(boxes, scores, threshold):
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


def silu_conv(inputs, outputs, taps=1, stride=1):
    return conv_norm(inputs, outputs, taps, stride, activation=nn.SiLU)


class CrossStage(nn.Module):
    """Half of the channels go through a bottleneck, and every stage's result is kept."""

    def __init__(self, inputs, outputs):
        super().__init__()
        half = outputs // 2
        self.first, self.last = silu_conv(inputs, outputs), silu_conv(3 * half, outputs)
        self.bottleneck = Residual(silu_conv(half, half, 3), silu_conv(half, half, 3))

    def forward(self, x):
        kept, changed = self.first(x).chunk(2, 1)
        return self.last(torch.cat([kept, changed, self.bottleneck(changed)], 1))


class Candidates(nn.Module):
    """YOLO's backbone, neck and heads at two scales: a box and class scores for each anchor of each cell."""

    def __init__(self, width, classes):
        super().__init__()

        def stage(inputs):
            return nn.Sequential(silu_conv(inputs, 2 * inputs, 3, 2), CrossStage(2 * inputs, 2 * inputs))

        self.fine = nn.Sequential(silu_conv(3, width, 3, 2), stage(width), stage(2 * width))
        self.coarse, self.pooled = stage(4 * width), silu_conv(24 * width, 8 * width)
        self.neck = CrossStage(12 * width, 4 * width)
        self.heads = nn.ModuleList(nn.Conv2d(n * width, 3 * (5 + classes), 1) for n in (4, 8))
        self.register_buffer("anchors", torch.tensor([[1.5, 2.0], [4.0, 3.0], [5.0, 7.0]]).view(1, 3, 1, 1, 2))

    def decode(self, x, stride):
        batch, _, height, width = x.shape
        x = x.view(batch, 3, -1, height, width).permute(0, 1, 3, 4, 2).sigmoid()
        rows, columns = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
        centres = (x[..., :2] * 2 - 0.5 + torch.stack((columns, rows), 2)) * stride
        halves = (x[..., 2:4] * 2) ** 2 * self.anchors * (stride / 2)
        return torch.cat((centres - halves, centres + halves, x[..., 4:5] * x[..., 5:]), -1).flatten(1, 3)

    def forward(self, image):
        pyramid = [self.coarse(fine := self.fine(image))]
        for _ in range(2):
            pyramid.append(functional.max_pool2d(pyramid[-1], 5, 1, 2))
        coarse = self.pooled(torch.cat(pyramid, 1))
        fine = self.neck(torch.cat([functional.interpolate(coarse, scale_factor=2), fine], 1))
        return torch.cat([self.decode(self.heads[0](fine), 8), self.decode(self.heads[1](coarse), 16)], 1)


class Detector(nn.Module):
    def __init__(self, candidates, threshold):
        super().__init__()
        self.candidates, self.threshold = candidates, threshold

    def forward(self, image):
        found = self.candidates(image)[0]
        scores, classes = found[:, 4:].max(1)
        likely = scores > self.threshold
        boxes, scores, classes = found[:, :4][likely], scores[likely], classes[likely]
        kept = nms(boxes, scores, 0.45)
        return boxes[kept], scores[kept], classes[kept]


def candidates(tiny):
    samples = images(64 if tiny else 320)
    module = settled(Candidates(*((4, 3) if tiny else (16, 20))), samples)
    return Network(module, {"image": samples}, ["candidates"], {})


def detector(tiny):
    network = candidates(tiny)
    with torch.no_grad():
        scores = network.module.eval()(network.samples["image"][:8])[..., 4:].amax(2)
    threshold = round(float(scores.quantile(0.85 if tiny else 0.98)), 3)
    return Network(Detector(network.module, threshold), network.samples, ["boxes", "scores", "classes"], {})


class TextEncoder(nn.Module):
    def __init__(self, vocabulary, length, width, depth):
        super().__init__()
        self.words, self.places = nn.Embedding(vocabulary, width), nn.Embedding(length, width)
        layer = nn.TransformerEncoderLayer(width, 4, 4 * width, activation="gelu", batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, depth, enable_nested_tensor=False)
        for weights in self.encoder.parameters():  # its layers start as copies of one
            weights.data += 0.02 * torch.randn_like(weights)
        self.head = nn.Linear(width, 8)

    def forward(self, tokens, padding):
        x = self.words(tokens) + self.places(torch.arange(tokens.shape[1]))
        present = (~padding).unsqueeze(-1).float()
        return self.head((self.encoder(x, src_key_padding_mask=padding) * present).sum(1) / present.sum(1))


def transformer(tiny):
    vocabulary, length, width, depth = (60, 12, 32, 2) if tiny else (5000, 64, 128, 4)
    tokens, present = sentences(length, vocabulary)
    module = TextEncoder(vocabulary, length, width, depth)
    return Network(module, {"tokens": tokens, "padding": ~present}, ["logits"], {0: "batch", 1: "sequence"})


class Tagger(nn.Module):
    def __init__(self, features, hidden):
        super().__init__()
        self.lstm = nn.LSTM(features, hidden, 2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(2 * hidden, 29)

    def forward(self, frames):
        return self.head(self.lstm(frames)[0]).log_softmax(-1)


def bilstm(tiny):
    steps, features, hidden = (10, 6, 8) if tiny else (100, 40, 128)
    frames = torch.randn(SAMPLES, steps, features).cumsum(1) / steps**0.5
    return Network(Tagger(features, hidden), {"frames": frames}, ["log_probabilities"])


class BasicBlock(nn.Module):
    """Its parts have the names that published ResNet weights use."""

    def __init__(self, inputs, outputs):
        super().__init__()
        self.conv1, self.bn1, _ = conv_norm(inputs, outputs, 3, outputs // inputs)
        self.conv2, self.bn2, _ = conv_norm(outputs, outputs, 3)
        self.downsample = conv_norm(inputs, outputs, 1, 2) if outputs > inputs else nn.Identity()

    def forward(self, x):
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


def resnet18(_):
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    module = nn.Sequential()
    module.conv1, module.bn1, module.act1 = conv_norm(3, 64, 7, 2, activation=nn.ReLU)
    module.maxpool = nn.MaxPool2d(3, 2, 1)
    for index, (inputs, outputs) in enumerate(((64, 64), (64, 128), (128, 256), (256, 512)), 1):
        module.add_module(f"layer{index}", nn.Sequential(BasicBlock(inputs, outputs), BasicBlock(outputs, outputs)))
    module.pool, module.flatten, module.fc = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)
    module.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return Network(module, {"image": images(224)}, ["logits"])


def vit_base(_):
    from transformers import ViTForImageClassification

    module = ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
    return Network(module, {"pixel_values": images(224).clamp(-2, 2) / 2}, ["logits"])


SEEDED = (mobilenet_v3, unet, candidates, detector, transformer, bilstm)
NETWORKS: dict[str, Callable[[bool], Network]] = {make.__name__: make for make in (*SEEDED, resnet18, vit_base)}
