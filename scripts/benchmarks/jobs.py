"""What a contender's process does: build one step, then time it whenever race.py asks.

Each job imports only its own library, so that nobody carries another's memory or threads.
"""

import itertools
import json
import math
import os
import sys
import time
from pathlib import Path

import numpy as np

RANDOM = np.random.default_rng(0)


def random_images(count, shape):
    return RANDOM.random((count, *shape), np.float32)


def random_labels(count, classes, *sides):
    """New labels for each step: a net that has learnt its batch has unusually small gradients.

    The other arguments are the shape of the net's output. If that is maps, the labels are masks.
    """
    if math.prod(sides) > 1:
        return RANDOM.integers(classes, size=(5, count, *sides), dtype=np.uint8)
    return RANDOM.integers(classes, size=(251, count))


def matrices(m, n, k, ta, tb):
    shapes = (k, m) if ta else (m, k), (n, k) if tb else (k, n), (m, n)
    return [RANDOM.random(shape, np.float32) for shape in shapes]


def darkpy_gemm(threads, m, n, k, ta, tb):
    from darkpy import gemm

    a, b, c = matrices(m, n, k, ta, tb)
    return lambda: gemm(ta, tb, m, n, k, 1.0, a, a.shape[1], b, b.shape[1], 0.0, c, n)


def numpy_gemm(threads, m, n, k, ta, tb):
    a, b, c = matrices(m, n, k, ta, tb)
    a, b = a.T if ta else a, b.T if tb else b
    return lambda: np.matmul(a, b, out=c)


def darkpy_network(cfg, threads, precision=32):
    from darkpy.config import load_config
    from darkpy.network import Network

    return Network(load_config(cfg, {"precision": precision}), threads=threads)


def darkpy_train(threads, cfg, precision=32, core=None):
    if core is not None:
        os.sched_setaffinity(0, [core])
    net = darkpy_network(cfg, threads, precision)
    x = random_images(net.config.net.optimiser.batch, net.layers[0].input_shape)
    labels = itertools.cycle(random_labels(len(x), *net.layers[-1].shape))
    return lambda: net.train_step(x, next(labels))


def darkpy_forward(threads, cfg, batch, precision=32):
    net = darkpy_network(cfg, threads, precision)
    x = random_images(batch, net.layers[0].input_shape)
    return lambda: net.forward(x)


def darkpy_batches(data, options, threads):
    from darkpy.data import formats
    from darkpy.data.batches import Batches
    from darkpy.data.discover import find_plan, open_source
    from darkpy.data.splits.dataset import open_dataset

    source = open_source(data)
    listings = formats.read(source, find_plan(source, options.dataset))
    return Batches(open_dataset(listings, options, threads).train, options, 0, threads)


def darkpy_augment(threads, cfg, data):
    from darkpy.config import load_config

    batches = darkpy_batches(data, load_config(cfg).net, threads)
    iterations = itertools.count(1)
    return lambda: batches.get(next(iterations))


def darkpy_whole_step(threads, cfg, data, precision):
    """A step of `darkpy train`: the augmented batch, and then `train_step`."""
    from darkpy.training.session import current_team
    from darkpy.training.sgd import take_step

    net = darkpy_network(cfg, threads, precision)
    batches, team = darkpy_batches(data, net.config.net, threads), current_team()
    return lambda: take_step(net, batches, team)


def darkpy_predict(threads, cfg, weights, picture, decoding_only):
    import darkpy

    net = darkpy.load(cfg, weights, threads=threads)
    _, pixels, answer = next(net.stream([picture]))
    outputs, sizes = net.checked_outputs(pixels[None]), np.array([[answer.width, answer.height]])
    decode = net.task.decoder(1, None)
    return (lambda: decode(outputs, sizes)) if decoding_only else lambda: net.predict(picture)


def torch_train(threads, description, mode):
    import torch

    from benchmarks.torch_model import Model, Trainer

    torch.set_flush_denormal(True)
    torch.set_num_threads(threads)
    model = Model(description)
    trainer = Trainer(model, mode)
    x = torch.from_numpy(random_images(model.net.batch, model.input_shape))
    x = x.contiguous(memory_format=trainer.layout)
    labels = itertools.cycle(torch.from_numpy(random_labels(len(x), *model.layers[-1].spec.shape)))
    return lambda: trainer.step(x, next(labels))


def torch_forward(threads, description, mode, batch):
    import torch

    from benchmarks.torch_model import Model, for_inference, layout_for

    torch.set_flush_denormal(True)
    torch.set_num_threads(threads)
    model = Model(description)
    forward = for_inference(model, mode)
    x = torch.from_numpy(random_images(batch, model.input_shape))
    x = x.contiguous(memory_format=layout_for(mode))
    return lambda: forward(x)


def onnx_forward(threads, path, batch):
    import onnxruntime

    options = onnxruntime.SessionOptions()  # every graph optimisation is on by default
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    image = session.get_inputs()[0]
    feed = {image.name: random_images(batch, image.shape[1:])}
    return lambda: session.run(None, feed)


def openvino_forward(threads, path, batch, precision):
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    shape = [length.get_length() for length in list(model.input().partial_shape)[1:]]
    model.reshape([batch, *shape])  # it is faster with a fixed shape
    hints = {"INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": threads}
    request = core.compile_model(model, "CPU", hints).create_infer_request()
    request.set_input_tensor(openvino.Tensor(random_images(batch, shape)))
    return request.infer


def opencv_forward(threads, cfg, weights, shape):
    import cv2

    cv2.setNumThreads(threads)
    net, x = cv2.dnn.readNetFromDarknet(cfg, weights), random_images(1, shape)
    heads = net.getUnconnectedOutLayersNames()
    return lambda: (net.setInput(x), net.forward(heads))


def seconds_per_step(step, seconds):
    step()  # wakes the threads and fills the caches
    start = time.perf_counter()
    for count in itertools.count(1):
        step()
        if (elapsed := time.perf_counter() - start) >= seconds:
            return elapsed / count


def peak_bytes():
    """Linux only. getrusage would report the parent's peak if that is higher."""
    status = Path("/proc/self/status")
    return 1024 * int(status.read_text().split("VmHWM:")[1].split()[0]) if status.exists() else None


def main():
    answers, sys.stdout = sys.stdout, sys.stderr  # whatever a library prints is not an answer
    step = globals()[sys.argv[1]](**json.loads(sys.stdin.readline()))
    seconds_per_step(step, 0.1)  # compiles
    print(json.dumps("ready"), file=answers, flush=True)
    for line in sys.stdin:
        answer = {"seconds": seconds_per_step(step, json.loads(line)), "peak_bytes": peak_bytes()}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
