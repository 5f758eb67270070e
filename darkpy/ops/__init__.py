"""The operations that layers are made of. Each computes at once, on ordinary numpy arrays.

Maps are (images, height, width, channels), and a vector has one number for each channel. Arrays are
float32 in training, and float64 where the operations serve as the oracle for the engine.

An operation called `f_gradient` is the backward step of `f`. It takes what `f` took, and dy.
"""

from darkpy.ops.activations import ACTIVATIONS, activate, activation_gradient
from darkpy.ops.arithmetic import (
    add,
    add_bias,
    channel_sums,
    dropout_mask,
    multiply,
    pixel_sums,
    scale,
)
from darkpy.ops.darknet_loss import darknet_loss
from darkpy.ops.detection import decode_boxes, detection_loss
from darkpy.ops.losses import (
    binary_cross_entropy,
    cross_entropy,
    cross_entropy_gradient,
    distance,
    distance_gradient,
    softmax,
)
from darkpy.ops.moves import (
    concatenate,
    crop,
    crop_gradient,
    flatten,
    place_channels,
    repeat_pixels,
    resample,
    take_channels,
    unflatten,
    upsample,
    upsample_gradient,
)
from darkpy.ops.normalisation import (
    moments,
    move_towards,
    normalise,
    normalise_gradient,
    scales_gradient,
    standardise,
    standardise_gradient,
)
from darkpy.ops.operation import Tensor, empty
from darkpy.ops.pooling import average_pool, average_pool_gradient, max_pool, max_pool_gradient
from darkpy.ops.products import gemm
from darkpy.ops.updates import adam_step, adamw_step, muon_step, sgd_step
from darkpy.ops.windows import Window, col2im, im2col

__all__ = [
    "ACTIVATIONS", "Tensor", "Window", "activate", "activation_gradient", "adam_step", "adamw_step",
    "add", "add_bias", "average_pool", "average_pool_gradient", "binary_cross_entropy",
    "channel_sums", "col2im", "concatenate", "crop", "crop_gradient", "cross_entropy",
    "cross_entropy_gradient", "distance", "distance_gradient", "dropout_mask", "empty", "flatten",
    "gemm", "im2col", "max_pool", "max_pool_gradient", "moments", "move_towards", "multiply",
    "muon_step", "normalise", "normalise_gradient", "pixel_sums", "place_channels", "repeat_pixels",
    "resample", "scale", "scales_gradient", "sgd_step", "softmax", "standardise",
    "standardise_gradient", "take_channels", "unflatten", "upsample", "upsample_gradient",
    "darknet_loss", "decode_boxes", "detection_loss",
]  # fmt: skip
