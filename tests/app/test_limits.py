"""Past a limit comes a clear refusal, before anything is allocated."""

import gzip
import io
import re
import struct
import subprocess
import sys
import tarfile
import tracemalloc
import zipfile
import zlib

import numpy as np
import pytest
from data_helpers import dataset_of

from darkpy import DarkpyError
from darkpy.config import load_config
from darkpy.layers import build_layers
from darkpy.network import Network, footprint

NET = "[net]\nwidth=8\nheight=8\nchannels=1\n"
# Runs each line of its standard input as a command, in one process with 4 GiB of address space.
CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
from darkpy.cli import main
for line in sys.stdin:
    try:
        main(line.split())
    except SystemExit as end:
        print(f"<status {end.code}>", file=sys.stderr)
print(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1])
"""


@pytest.mark.parametrize(
    "text, message",
    [
        (NET + "#" * 1_000_000, "the limit for such a file is 1,000,000"),
        (NET + "decay=" + "1" * 10_000 + "x\n[softmax]", "the limit is 10,000"),
        (NET + "[activation]\n" * 1001, "1,001 layers; the limit is 1,000"),
        (NET.replace("channels=1", "channels=2e9") + "[softmax]", "`channels` must be at most"),
        (NET + "batch=2e9\n[softmax]", "`batch` must be at most"),
        *((f"{NET}[conv]\n{key}=257", "must be at most") for key in ("size", "stride", "padding")),
        (NET + "[conv]\nfilters=2\n[conv]\nfilters=2\ngroups=2\nsize=33\npad=1", "at most 32"),
        *(
            (f"{NET}{key}=1e30\n[softmax]", "at most")
            for key in ("angle", "hue", "aspect", "shift")
        ),
        (NET + "std=1e39\n[softmax]", "must be within"),
    ],
    ids=lambda text: text[-24:],
)
def test_the_limits_of_a_cfg(tmp_path, text, message):
    (tmp_path / "big.cfg").write_text(text)
    with pytest.raises(DarkpyError, match=message) as error:
        build_layers(load_config(tmp_path / "big.cfg"))
    assert len(str(error.value)) < 500


def test_the_subdivisions_that_are_offered_fit_with_room_to_spare(monkeypatch):
    monkeypatch.setattr(footprint, "usable_bytes", lambda processes: 10**9)

    def check(**keys):
        config = load_config("mnist", keys)
        footprint.check_training_fits(config, build_layers(config, 10))

    with pytest.raises(DarkpyError, match="there is room for 1.0 GB") as error:
        check(batch=16384)
    count = int(re.search(r"subdivisions=(\d+)", str(error.value))[1])
    monkeypatch.setattr(footprint, "usable_bytes", lambda processes: 8 * 10**8)
    check(batch=16384, subdivisions=count)
    with pytest.raises(DarkpyError):
        check(batch=16384, subdivisions=count // 2)
    with pytest.raises(DarkpyError, match="no `subdivisions` would fit"):
        check(width=4000, height=4000)


def test_the_estimate_is_near_what_training_allocates():
    net = Network(load_config("mnist", {"batch": 256}), 10, threads=2)
    Network(net.config, 10, threads=2).trainer.prepare()  # compiling is not part of it
    tracemalloc.start()
    net.trainer.prepare()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0.8 < footprint.training_bytes(net.layers, net.config.net) / peak < 1.6


def test_a_jobs_memory_limit_is_found(tmp_path):
    (tmp_path / "cgroup").write_text("4:memory:/old\n1:cpu:/\n0::/job/step\n")
    limits = {
        "job/step/memory.max": "max",
        "job/memory.max": 5,
        "memory/old/memory.limit_in_bytes": 7,
    }
    for name, limit in limits.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{limit}\n")
    assert footprint._container_limits(tmp_path / "cgroup", tmp_path) == [7, 5]


def write_png(path, side):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(9999))))


def write_hostile_data(folder):
    for name, opener in {"idx": open, "gz": gzip.open}.items():
        (folder / name).mkdir()
        with opener(folder / name / "train-images-idx3-ubyte", "wb") as file:
            file.write(struct.pack(">4I", 0x803, 2**31, 28, 28) + bytes(999))
        (folder / name / "train-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, 2**31))
    for name, (path, size) in {
        "out": ("../test_batch.bin", 0),
        "big": ("train.bin", 5 << 30),
    }.items():
        member = tarfile.TarInfo(path)
        member.size = size
        (folder / f"{name}.tar.gz").write_bytes(gzip.compress(member.tobuf() + bytes(2048)))
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "u1", "fortran_order": False, "shape": (2**24, 28, 28)}
    )
    with zipfile.ZipFile(folder / "lying.npz", "w") as archive:
        archive.writestr("x_train.npy", header.getvalue())
    np.savez(folder / "many.npz", x=np.zeros((100_001, 1, 1), np.uint8), y=np.arange(100_001))
    write_png(folder / "bomb.png", 12_000)


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")
def test_refusals_under_a_cap_of_4_gib(trained, project):
    write_hostile_data(project)
    (project / "wide.cfg").write_text(NET + "[connected]\noutput=9e6\n[softmax]")
    with (project / "huge.cfg").open("wb") as file:
        file.truncate(5 << 30)
    expected = {
        "train tiny --set batch=1000000": "`subdivisions=",
        "train tiny --set width=60000 --set height=60000": "no `subdivisions` would fit",
        "bench tiny --set batch=1000000": "`subdivisions=",
        "bench wide.cfg": "layer 0 the most",
        "train huge.cfg": "the limit",
        "train tiny --data idx": "its header promises",
        "train tiny --data gz": "the limit",
        "train tiny --data out.tar.gz": "outside its own folder",
        "train tiny --data big.tar.gz": "the limit",
        "train tiny --data lying.npz": "cannot read",
        "train tiny --data many.npz": "100,001 classes",
        "predict bomb.png": "over the limit",
    }
    command, lines = [sys.executable, "-c", CAPPED], "\n".join(expected)
    done = subprocess.run(command, input=lines, capture_output=True, text=True)
    *answers, rest = done.stderr.split("<status 1>\n")
    assert rest == ""
    for answer, message in zip(answers, expected.values(), strict=True):
        assert message in answer
    assert int(done.stdout.split()[-1]) < 1 << 19  # kB at the peak
    assert [path.name for path in (project / "weights").iterdir()] == ["tiny"]


def test_summary_warns_of_a_net_that_would_not_fit(cli):
    done = cli("summary", "lenet", "--set", "width=3000", "--set", "batch=1000000")
    assert "Training needs about" in done.stdout and "warning: " in done.stderr
    assert "`subdivisions" in done.stderr


@pytest.mark.parametrize("as_arrays", [False, True])
def test_the_summaries_of_many_images_stay_off_the_heap(project, shapes, as_arrays, monkeypatch):
    net = load_config("tiny").net
    small = dataset_of(str(shapes), net)
    source = (small.train.images(slice(None)), small.train.labels) if as_arrays else str(shapes)
    expected = dataset_of(source, net)
    monkeypatch.setattr("darkpy.data.pictures.cache.SUMMARIES_IN_MEMORY", 10)
    monkeypatch.setenv("DARKPY_CACHE_DIR", str(project / "cache"))
    for _ in ("decoded", "cached"):
        large = dataset_of(source, net)
        assert isinstance(large.train.pixels.summaries.base, np.memmap)
        assert (large.fingerprint(), large.division) == (expected.fingerprint(), expected.division)
