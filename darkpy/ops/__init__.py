"""The operations that layers are made of. Each computes at once, on ordinary numpy arrays.

Maps are (images, height, width, channels), and a vector has one number for each channel. Arrays are
float32 in training, and float64 where the operations serve as the oracle for the engine.

An operation called `f_gradient` is the backward step of `f`. It takes what `f` took, and dy.
"""

# ruff: noqa: F401 (this is the list of what layers may use)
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
    class_sums,
    cross_entropy,
    cross_entropy_gradient,
    distance,
    distance_gradient,
    mask_loss,
    mask_loss_gradient,
    pixel_softmax,
    softmax,
)
from darkpy.ops.moves import (
    concatenate,
    crop,
    crop_gradient,
    flatten,
    interpolate,
    interpolate_gradient,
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
from darkpy.ops.products import gemm
from darkpy.ops.updates import adam_step, adamw_step, muon_step, sgd_step
from darkpy.ops.windows import (
    Window,
    average_pool,
    average_pool_gradient,
    col2im,
    im2col,
    max_pool,
    max_pool_gradient,
)
