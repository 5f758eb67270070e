"""The words of Darknet's cfg files that darkpy respells, ignores or refuses.

The keys that darkpy does use are named where they are read: in net.py and in each layer's file.
"""

SECTION_ALIASES = {
    "network": "net",
    "conv": "convolutional",
    "conn": "connected",
    "max": "maxpool",
    "avg": "avgpool",
    "soft": "softmax",
    "local_avg": "local_avgpool",
}

REFUSED_SECTIONS = {
    kind: reason
    for reason, kinds in {
        "it is for object detection": "yolo gaussian_yolo region detection iseg",
        "it is a recurrent layer": "rnn gru lstm conv_lstm crnn history",
        "none of Darknet's stock classifiers uses it": "upsample reorg reorg3d sam normalization "
        "lrn logistic l2norm local deconvolutional deconv empty silence contrastive implicit "
        "implicit_add implicit_mul",
    }.items()
    for kind in kinds.split()
}

# Keys that change nothing here, by section; "layer" stands for every section but [net].
IGNORED_KEYS = {
    "net": "center letter_box loss_scale max_chart_loss mosaic_bound optimized_memory resize_step "
    "show_receptive_field try_fix_nan use_cuda_graph workspace_size_limit_mb dynamic_minibatch "
    "augment_speed sequential_subdivisions seq_scales".split(),
    "layer": "stream wait_stream smooth".split(),
    "convolutional": ["angle"],
    "maxpool": ["pad", "out_channels"],
    "local_avgpool": ["pad"],
    "dropout": ["dropblock_size_rel", "dropblock_size_abs"],
    "crop": "angle saturation exposure shift".split(),  # only Darknet's GPU code reads them
    "softmax": ["spatial"],
}

# Keys that darkpy does not support, each with the one value (if any) that turns it off.
REFUSED_KEYS: dict[str, dict[str, str | None]] = {
    "net": {"time_steps": "1"}
    | dict.fromkeys(
        "random clip ema_alpha gaussian_noise adversarial_lr attention track contrastive "
        "contrastive_jit_flip contrastive_color unsupervised weights_reject_freq equidistant_point "
        "badlabels_rejection_percentage num_sigmas_reject_badlabels".split(),
        "0",
    ),
    "layer": {"burnin_update": "0", "dont_update": "0"}
    | dict.fromkeys("onlyforward dontsave numload train_only_bn truth clip".split(), "0"),
    "convolutional": {"dilation": "1", "share_index": None, "stride_x": None, "stride_y": None}
    | dict.fromkeys(
        "xnor binary bin_output antialiasing cbn flipped dot assisted_excitation sway rotate "
        "stretch stretch_sway grad_centr reverse coordconv".split(),
        "0",
    ),
    "maxpool": {"maxpool_depth": "0", "antialiasing": "0", "stride_x": None, "stride_y": None},
    "local_avgpool": {"stride_x": None, "stride_y": None},
    "dropout": {"dropblock": "0"},
    "shortcut": {"weights_type": "none", "weights_normalization": "none"},
    "scale_channels": {"scale_wh": "0"},
    "softmax": {"tree": None, "noloss": "0"},
    "cost": {"scale": "1", "ratio": "0", "noobj": "1", "thresh": "0"},
}


def ignored_keys(kind: str) -> list[str]:
    return IGNORED_KEYS.get(kind, []) + ([] if kind == "net" else IGNORED_KEYS["layer"])


def refused_keys(kind: str) -> dict[str, str | None]:
    return REFUSED_KEYS.get(kind, {}) | ({} if kind == "net" else REFUSED_KEYS["layer"])
