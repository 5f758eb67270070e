import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from darkpy import DarkpyError, gemm, im2col
from darkpy.engine.runtime.threads import using_threads

sizes = st.integers(0, 20) | st.integers(21, 600)


def stored(rng, rows, columns, transposed, extra):
    """A matrix with NaN in its gaps, so that reading one spoils the result, and op(matrix)."""
    rows, columns = (columns, rows) if transposed else (rows, columns)
    whole = np.full((rows, columns + extra), np.nan, np.float32)
    whole[:, :columns] = rng.standard_normal((rows, columns))
    return whole, (whole[:, :columns].T if transposed else whole[:, :columns]).astype(np.float64)


@given(
    ta=st.booleans(), tb=st.booleans(), m=sizes, n=sizes, k=sizes, extra=st.integers(0, 5),
    alpha=st.sampled_from([1, 1, -0.5, 0]), beta=st.sampled_from([0, 1, 0.25]),
    threads=st.integers(1, 4),
)  # fmt: skip
def test_gemm_matches_float64(ta, tb, m, n, k, extra, alpha, beta, threads):
    rng = np.random.default_rng(0)
    (A, a), (B, b), (C, c) = (stored(rng, *s, extra) for s in ((m, k, ta), (k, n, tb), (m, n, 0)))
    if beta == 0:
        C[:] = np.nan
    with using_threads(threads):
        gemm(ta, tb, m, n, k, alpha, A, A.shape[1], B.ravel(), B.shape[1], beta, C, C.shape[1])
    expected = alpha * a @ b + beta * c
    assert np.linalg.norm(C[:, :n] - expected) <= 1e-6 * np.linalg.norm(expected)
    assert np.isnan(C[:, n:]).all()


def test_gemm_by_hand_and_again_on_changed_arrays():
    a, b, c = np.float32([[1, 2], [3, 4]]), np.float32([[5, 6], [7, 8]]), np.zeros(4, np.float32)
    gemm(0, 0, 2, 2, 2, 1, a, 2, b, 2, 0, c, 2)
    assert c.tolist() == [19, 22, 43, 50]
    a *= 2
    gemm(0, 0, 2, 2, 2, 1, a, 2, b, 2, 0, c, 2)
    assert c.tolist() == [38, 44, 86, 100]


def test_gemm_takes_columns_of_one_wider_array():
    wide = np.arange(12, dtype=np.float32).reshape(2, 6)
    expected = wide[:, :2] @ wide[:, 2:4]
    gemm(0, 0, 2, 2, 2, 1, wide[:, :2], 6, wide[:, 2:4], 6, 0, wide[:, 4:], 6)
    assert (wide[:, 4:] == expected).all()


@pytest.mark.parametrize(
    "change",
    [
        {"M": 5}, {"N": -1}, {"K": 2.5}, {"lda": 3}, {"ldb": 5}, {"ldc": 2**70}, {"ALPHA": "x"},
        {"A": np.zeros(16)}, {"B": [0.0] * 16}, {"C": np.zeros((4, 4), np.float32).T},
        {"C": np.broadcast_to(np.zeros(16, np.float32), 16)},
    ],
    ids=lambda change: next(iter(change)),
)  # fmt: skip
def test_gemm_refuses_what_would_go_out_of_bounds(change):
    arrays = {name: np.zeros(16, np.float32) for name in "ABC"}
    good = dict(TA=0, TB=0, M=4, N=4, K=4, ALPHA=1, lda=4, ldb=4, BETA=0, ldc=4, **arrays)
    with pytest.raises(DarkpyError):
        gemm(**good | change)


def test_gemm_refuses_to_overwrite_its_input():
    a = np.ones(4, np.float32)
    with pytest.raises(DarkpyError, match="overlaps"):
        gemm(0, 0, 2, 2, 2, 1, a, 2, a.copy(), 2, 0, a, 2)


def test_im2col_by_hand():
    image = np.arange(1, 7, dtype=np.float32).reshape(1, 2, 3, 1)
    assert im2col(image, 2).tolist() == [[1, 2, 4, 5], [2, 3, 5, 6]]


@given(size=st.integers(1, 5), stride=st.integers(1, 3), pad=st.integers(0, 3))
def test_im2col_times_weights_is_the_convolution(size, stride, pad):
    rng = np.random.default_rng(0)
    x, w = rng.random((2, 6, 7, 3), np.float32), rng.random((size, size, 3, 4))
    padded = np.pad(x, [(0, 0), (pad, pad), (pad, pad), (0, 0)])
    places = np.lib.stride_tricks.sliding_window_view(padded, (size, size), (1, 2))
    expected = np.einsum("nyxcij,ijcf->nyxf", places[:, ::stride, ::stride], w)
    product = im2col(x, size, stride, pad) @ w.reshape(-1, 4)
    np.testing.assert_allclose(product, expected.reshape(-1, 4))


@pytest.mark.parametrize("arguments", [(0,), (9,), (2, 0), (2, 1, -1), (2.0,)])
def test_im2col_refuses_bad_windows(arguments):
    with pytest.raises(DarkpyError):
        im2col(np.zeros((1, 4, 4, 1), np.float32), *arguments)
