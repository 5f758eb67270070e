"""The words of Darknet's cfg files that darkpy respells, ignores or refuses.

The keys that darkpy does use are named where they are read: in options.py and in each layer's file.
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
        "of Darknet's detection layers it has only [yolo]": "gaussian_yolo region detection iseg",
        "it is a recurrent layer": "rnn gru lstm conv_lstm crnn history",
        "the stock classifiers, yolov3 and yolov4 do without it": "reorg reorg3d sam normalization "
        "lrn l2norm local deconvolutional deconv empty silence contrastive implicit "
        "implicit_add implicit_mul",
    }.items()
    for kind in kinds.split()
}

# These tables list keys by section, and "layer" stands for every section but [net].
# `key=value` gives the value at which a key is off, and so passes without remark.

# Keys that change nothing here.
IGNORED_KEYS = {
    "net": "augment_speed center dynamic_minibatch ema_alpha=0 loss_scale max_chart_loss "
    "mosaic_bound optimized_memory resize_step seen seq_scales sequential_subdivisions "
    "show_receptive_field try_fix_nan use_cuda_graph workspace_size_limit_mb",
    "layer": "smooth stream wait_stream",
    "convolutional": "angle",
    "maxpool": "out_channels pad",
    "local_avgpool": "pad",
    "dropout": "dropblock_size_abs dropblock_size_rel",
    "crop": "angle=0 exposure=1 saturation=1 shift=0",  # only Darknet's GPU code reads them
    "yolo": "show_details",
}

# Keys that darkpy does not support.
REFUSED_KEYS = {
    "net": "clip=0 contrastive=0 contrastive_color=0 contrastive_jit_flip=0 random=0 time_steps=1 "
    "track=0 unsupervised=0",
    "layer": "burnin_update=0 clip=0 dont_update=0 dontsave=0 numload=0 onlyforward=0 "
    "train_only_bn=0 truth=0",
    "convolutional": "antialiasing=0 assisted_excitation=0 bin_output=0 binary=0 cbn=0 coordconv=0 "
    "dilation=1 dot=0 grad_centr=0 reverse=0 rotate=0 share_index stretch=0 "
    "stretch_sway=0 sway=0 xnor=0",
    "maxpool": "antialiasing=0 maxpool_depth=0",
    "shortcut": "weights_normalization=none weights_type=none",
    "scale_channels": "scale_wh=0",
    "softmax": "noloss=0 tree",
    "cost": "noobj=1 ratio=0 thresh=0",
    "yolo": "dets_for_show dets_for_track embedding_layer map sim_thresh track_ciou_norm "
    "track_history_size",
}

# Keys that darkpy cannot train by. They change no answer, so weights trained with them can be used.
UNTRAINABLE_KEYS = {
    "net": "adversarial_lr=0 attention=0 badlabels_rejection_percentage=0 equidistant_point=0 "
    "gaussian_noise=0 num_sigmas_reject_badlabels=0 weights_reject_freq=0",
    "dropout": "dropblock=0",
    "yolo": "counters_per_class delta_normalizer=1 focal_loss=0 iou_thresh_kind=iou",
}


def keys_in(table: dict[str, str], kind: str) -> dict[str, str]:
    """The keys that one of these tables lists for a section, each with its value or ""."""
    words = f"{table.get(kind, '')} {'' if kind == 'net' else table.get('layer', '')}".split()
    return {key: value for key, _, value in (word.partition("=") for word in words)}
