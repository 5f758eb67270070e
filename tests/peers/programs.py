"""Running a .cfg and .weights pair in Debian's Darknet and in OpenCV."""

import ctypes
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

STOCK = Path("/usr/share/darknet")


def opencv_forward(cfg, weights, x):
    import cv2

    net = cv2.dnn.readNetFromDarknet(str(cfg), str(weights))
    net.setInput(x)
    return net.forward()


def opencv_slots(cfg, weights, x):
    """For one image, as darkpy's output, but with objectness multiplied into the classes."""
    import cv2

    text = re.sub(r"(?m)^\[yolo\]", "[yolo]\nthresh=0", Path(cfg).read_text())  # keeps low scores
    net = cv2.dnn.readNetFromDarknet(
        *(np.frombuffer(b, np.uint8) for b in (text.encode(), Path(weights).read_bytes()))
    )
    net.setInput(x)
    heads = sorted(net.getUnconnectedOutLayersNames(), key=net.getLayerId)
    return np.concatenate(net.forward(heads))


def darknet_forward(cfg, weights, x, outputs):
    """For one image. In a process of its own, since Darknet exits on what it does not like."""
    done = subprocess.run(
        [sys.executable, __file__, cfg, weights, str(outputs)],
        input=x.tobytes(),
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr.decode()
    return np.frombuffer(done.stdout[-4 * outputs :], np.float32)


def main(cfg, weights, outputs):
    library = ctypes.CDLL("/usr/lib/darknet/libdarknet.so")
    library.load_network.restype = library.network_predict.restype = ctypes.c_void_p
    net = ctypes.c_void_p(library.load_network(cfg.encode(), weights.encode(), 0))
    library.set_batch_network(net, 1)
    result = library.network_predict(net, sys.stdin.buffer.read())
    library.fflush(None)
    sys.stdout.buffer.write(ctypes.string_at(result, 4 * int(outputs)))


if __name__ == "__main__":
    main(*sys.argv[1:])
