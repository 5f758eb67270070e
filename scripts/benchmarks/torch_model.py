"""A cfg's network in PyTorch, written as a PyTorch user would for speed.

It serves the benchmark and the peer tests. It is built from `cfgs.describe`, which is plain data,
so that a PyTorch process need not import darkpy.
"""

import math
from types import SimpleNamespace

import torch
from torch import nn
from torch.nn import functional as F

ACTIVATIONS = {  # in place where PyTorch can
    "linear": lambda x: x,
    "relu": F.relu_,
    "leaky": lambda x: F.leaky_relu_(x, 0.1),
    "revleaky": lambda x: F.leaky_relu_(x, 0.1),
    "relie": lambda x: F.leaky_relu_(x, 0.01),
    "ramp": lambda x: F.relu(x) + 0.1 * x,
    "relu6": lambda x: F.relu6(x, inplace=True),
    "hardtan": F.hardtanh_,
    "logistic": torch.sigmoid_,
    "loggy": lambda x: torch.tanh(x / 2),
    "tanh": torch.tanh_,
    "elu": F.elu_,
    "selu": lambda x: 1.0507 * F.elu(x, 1.6732),
    "swish": F.silu,  # in place, these two would only copy their input for the backward pass
    "mish": F.mish,
    "hard_mish": lambda x: x * (x / 2 + 1).clamp(0, 1),
    "gelu": lambda x: F.gelu(x, approximate="tanh"),
    "gelu_exact": F.gelu,
    "lhtan": lambda x: 0.001 * x + 0.999 * x.clamp(0, 1),
    "plse": lambda x: 0.01 * x + 0.115 * x.clamp(-4, 4) + 0.5,
    "stair": lambda x: (x / 2).floor() + (x % 2 - 1).relu(),
}


class Layer(nn.Module):
    """One section of the cfg. The method named after its kind computes it."""

    def __init__(self, spec):
        super().__init__()
        self.spec = spec
        channels, normalised = spec.shape[0], spec.batch_normalize
        self.product = self.norm = self.scales = self.biases = None
        if hasattr(spec, "window"):
            self.size, *self.strides, self.padding = spec.window
        if spec.kind == "convolutional":
            geometry = self.size, self.strides, self.padding // 2
            self.product = nn.Conv2d(
                spec.input_shape[0], channels, *geometry, groups=spec.groups, bias=not normalised
            )
        elif spec.kind == "connected":
            self.product = nn.Linear(math.prod(spec.input_shape), channels, bias=not normalised)
        elif spec.kind == "layernorm":
            self.scales = nn.Parameter(torch.ones(channels))
            self.biases = nn.Parameter(torch.zeros(channels))
        elif spec.kind == "layer_scale":
            self.scales = nn.Parameter(torch.full([channels], 1e-6))
        if normalised:
            self.norm = nn.BatchNorm2d(channels, momentum=0.01)
        self.requires_grad_(not spec.frozen)

    def tensors(self):
        """The parameters under darkpy's names."""
        tensors = dict(self.named_parameters(recurse=False))
        if self.product:
            tensors |= {"weights": self.product.weight, "biases": self.product.bias}
        if self.norm:
            tensors |= {"scales": self.norm.weight, "biases": self.norm.bias}
            tensors["rolling_mean"] = self.norm.running_mean
            tensors["rolling_variance"] = self.norm.running_var
        return tensors

    def forward(self, *inputs):
        y = getattr(self, self.spec.kind)(*inputs)
        return ACTIVATIONS[self.spec.activation](self.norm(y) if self.norm else y)

    def convolutional(self, x):
        return self.product(as_maps(x))

    def connected(self, x):
        y = self.product(x.flatten(1))
        return as_maps(y) if self.norm else y

    def batchnorm(self, x):
        return as_maps(x)

    def layernorm(self, x):
        """With the channels last in memory, the two permutations move nothing."""
        x = as_maps(x).permute(0, 2, 3, 1)
        return F.layer_norm(x, x.shape[3:], self.scales, self.biases, 1e-6).permute(0, 3, 1, 2)

    def layer_scale(self, x):
        return as_maps(x) * self.scales[:, None, None]

    def activation(self, x):
        return x.clone()

    def maxpool(self, x):
        """Darknet pads more after than before. Copy the maps only if PyTorch cannot do the same."""
        before = self.padding // 2
        sides = zip(self.spec.input_shape[1:], self.strides)
        steps = [(side + 2 * before - self.size) / stride for side, stride in sides]
        for ceil_mode, rounded in [(False, math.floor), (True, math.ceil)]:
            fits = [rounded(step) + 1 for step in steps] == list(self.spec.shape[1:])
            if fits and 2 * before <= self.size:
                return F.max_pool2d(
                    as_maps(x), self.size, self.strides, before, ceil_mode=ceil_mode
                )
        return F.max_pool2d(self.pad(x, -math.inf), self.size, self.strides)

    def local_avgpool(self, x):
        window = self.size, self.strides
        inside = self.pad(torch.ones_like(x[:1, :1]), 0)
        return F.avg_pool2d(self.pad(x, 0), *window) / F.avg_pool2d(inside, *window)

    def pad(self, x, value):
        before = self.padding // 2
        return F.pad(as_maps(x), [before, self.padding - before] * 2, value=value)

    def avgpool(self, x):
        return F.adaptive_avg_pool2d(as_maps(x), 1)

    def dropout(self, x):
        return F.dropout(x, self.spec.probability, self.training)

    def shortcut(self, x, other):
        x, other, alpha, beta = as_maps(x), as_maps(other), self.spec.alpha, self.spec.beta
        if x.shape == other.shape and alpha == beta == 1:
            return x + other
        channels = min(x.shape[1], other.shape[1])
        height, width = min(x.shape[2], other.shape[2]), min(x.shape[3], other.shape[3])

        def overlap(maps):
            step = maps.shape[3] // width
            return maps[:, :channels, : height * step : step, : width * step : step]

        y = x.clone()
        if alpha != 1:
            overlap(y).mul_(alpha)
        overlap(y).add_(overlap(other), alpha=beta)
        return y

    def route(self, *inputs):
        groups, group_id = self.spec.groups, self.spec.group_id
        parts = [
            as_maps(x).chunk(groups, 1)[group_id] if groups > 1 else as_maps(x) for x in inputs
        ]
        return torch.cat(parts, 1) if len(parts) > 1 else parts[0]

    def scale_channels(self, gate, x):
        return as_maps(gate) * as_maps(x)

    def crop(self, x):
        """Always the centre: a random offset would cost no more."""
        height, width = self.spec.shape[1:]
        top, left = (x.shape[2] - height) // 2, (x.shape[3] - width) // 2
        x = x[:, :, top : top + height, left : left + width]
        return x if self.spec.noadjust else 2 * x - 1

    def softmax(self, x):
        """Scores, since PyTorch's cross-entropy has the softmax inside."""
        if self.spec.spatial:
            return x
        return x.flatten(1) if self.spec.temperature == 1 else x.flatten(1) / self.spec.temperature

    def cost(self, x):
        return x

    def upsample(self, x):
        x = x if self.spec.scale == 1 else self.spec.scale * x
        mode = "bilinear" if self.spec.is_bilinear else "nearest"
        return F.interpolate(x, self.spec.shape[1:], mode=mode)

    def yolo(self, x):
        """Scores: PyTorch is timed for the layers alone."""
        return x


def as_maps(x):
    return x if x.ndim == 4 else x[:, :, None, None]


class Model(nn.Module):
    def __init__(self, description):
        super().__init__()
        self.net = SimpleNamespace(**description["net"])
        specs = [SimpleNamespace(**layer) for layer in description["layers"]]
        self.layers = nn.ModuleList(map(Layer, specs))
        self.input_shape, self.outputs = specs[0].input_shape, math.prod(specs[-1].shape)
        self.last_use = {source: spec.index for spec in specs for source in spec.sources}
        self.normalises = any(self.net.mean) or set(self.net.std) != {1}
        self.register_buffer("mean", torch.tensor(self.net.mean)[:, None, None])
        self.register_buffer("std", torch.tensor(self.net.std)[:, None, None])

    def forward(self, x):
        """The last layer's output, or a list with that of each of a detector's heads."""
        outputs, heads = {-1: (x - self.mean) / self.std if self.normalises else x}, []
        for index, layer in enumerate(self.layers):
            x = outputs[index] = layer(*(outputs[source] for source in layer.spec.sources))
            for source in layer.spec.sources:
                if self.last_use[source] == index:
                    outputs.pop(source, None)
            heads += [x] * (layer.spec.kind == "yolo")
        return heads or x

    def loss(self, x, labels):
        if self.layers[-1].spec.kind == "yolo":  # any cheap loss sends a gradient back
            return sum(head.square().mean() for head in self(x))
        if getattr(self.layers[-1].spec, "spatial", False):
            return mask_loss(self(x), labels, self.layers[-1].spec.dice)
        # Darknet spreads its epsilon over the other classes, and PyTorch over all of them.
        smoothing = self.net.label_smooth_eps * self.outputs / (self.outputs - 1)
        return F.cross_entropy(self(x), labels, label_smoothing=smoothing)


def mask_loss(scores, masks, dice):
    """Masks are (images, height, width) of class numbers, with -1 where a pixel is not counted."""
    log_p, masks = scores.log_softmax(1), masks.long()
    p = log_p.exp() * (masks >= 0)[:, None]
    truth = masks[:, None] == torch.arange(scores.shape[1])[:, None, None]
    overlap, predicted, true = (x.sum((0, 2, 3)) for x in (p * truth, p, truth))
    dices = (2 * overlap + 1) / (predicted + true + 1)
    return F.nll_loss(log_p, masks, ignore_index=-1) + dice * (1 - dices.mean())


def layout_for(mode):
    return torch.contiguous_format if mode == "default" else torch.channels_last


def for_inference(model, mode):
    """The model as a function, in one of Trainer's modes."""
    model.eval().to(memory_format=layout_for(mode))
    if mode == "compile":  # freezing lets it pack the weights once, and fuse into the products
        model = torch.compile(model, options={"freezing": True})

    def forward(x):
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, enabled=mode == "bfloat16"):
            return model(x)

    return forward


class Trainer:
    """Whole iterations at a constant rate. Modes: default, channels-last, compile and bfloat16."""

    def __init__(self, model, mode="default"):
        self.net, self.bfloat16 = model.net, mode == "bfloat16"
        self.layout = layout_for(mode)
        model.to(memory_format=self.layout)
        self.loss = torch.compile(model.loss) if mode == "compile" else model.loss
        self.optimiser = make_optimiser(model)

    def step(self, x, labels):
        self.optimiser.zero_grad()
        parts = self.net.subdivisions
        for images, targets in zip(x.chunk(parts), labels.chunk(parts)):
            with torch.autocast("cpu", torch.bfloat16, enabled=self.bfloat16):
                loss = self.loss(images, targets)
            (loss / parts if parts > 1 else loss).backward()
        self.optimiser.step()


def make_optimiser(model):
    net, groups = model.net, {}
    for layer in model.layers:
        for name, tensor in layer.tensors().items():
            if tensor.requires_grad:
                decay = net.decay if name == "weights" or (net.adam and not net.adamw) else 0
                rate = net.learning_rate * layer.spec.learning_rate
                if name == "biases" and layer.norm:
                    rate *= net.bias_rate
                groups.setdefault((rate, decay), []).append(tensor)
    groups = [
        {"params": tensors, "lr": rate, "weight_decay": decay}
        for (rate, decay), tensors in groups.items()
    ]
    if net.adamw:
        return torch.optim.AdamW(groups, betas=(net.b1, net.b2), eps=net.eps, fused=True)
    if net.adam:  # Darknet adds eps to gradients that are summed over the batch
        return torch.optim.Adam(
            groups,
            betas=(net.b1, net.b2),
            eps=net.eps / net.batch,
            fused=True,
        )
    return torch.optim.SGD(groups, momentum=net.momentum, nesterov=net.nesterov, fused=True)
