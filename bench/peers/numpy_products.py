"""Large products with numpy and Dask, and a check of any result. Each reads and writes .npy files.

Usage: numpy_products.py gram X OUT
       numpy_products.py dask A B OUT ROWS DEPTH COLUMNS     (the sizes of a chunk)
       numpy_products.py check SUBSCRIPTS A [B...] OUT
"""

import os
import sys

HOW, *WORDS = sys.argv[1:]
CORES = len(os.sched_getaffinity(0))
if HOW == "dask":
    # Dask runs a thread on each core, and its manual advises against more inside BLAS.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np  # noqa: E402


class Output:
    """Takes tiles by `pwrite`, which is faster here than writing through a mapping."""

    def __init__(self, path: str, dtype: np.dtype[np.generic], shape: tuple[int, int]) -> None:
        self.offset, self.columns = np.lib.format.open_memmap(path, "w+", dtype, shape).offset, shape[1]
        self.file = os.open(path, os.O_WRONLY)
        os.posix_fallocate(self.file, self.offset, shape[0] * shape[1] * dtype.itemsize)

    def __setitem__(self, index: tuple[slice, slice], tile: np.ndarray) -> None:
        for row, values in enumerate(np.ascontiguousarray(tile), index[0].start):
            os.pwrite(self.file, values.data, self.offset + (row * self.columns + index[1].start) * tile.itemsize)


def read_chunk(path: str, block_info: dict[None, dict[str, list[tuple[int, int]]]]) -> np.ndarray:
    rows, columns = block_info[None]["array-location"]
    return np.asarray(np.load(path, mmap_mode="r")[slice(*rows), slice(*columns)])


def with_dask(a: str, b: str, out: str, rows: str, depth: str, columns: str) -> None:
    """The threaded scheduler, with no copy or hash of the inputs, and no lock on the output."""
    import dask.array as da

    operands = []
    for path, chunk in (a, (rows, depth)), (b, (depth, columns)):
        array = np.load(path, mmap_mode="r")
        chunks = da.core.normalize_chunks(tuple(map(int, chunk)), array.shape)
        operands.append(da.map_blocks(read_chunk, path, chunks=chunks, meta=np.empty((0, 0), array.dtype)))
    product = operands[0] @ operands[1]
    da.store(product, Output(out, product.dtype, product.shape), lock=False, scheduler="threads", num_workers=CORES)


def gram(x: str, out: str) -> None:
    """numpy sees that the operands are one array, and does half the work."""
    matrix = np.load(x, mmap_mode="r")
    np.save(out, matrix.T @ matrix)


def check(subscripts: str, *paths: str) -> None:
    """Compares eight places along the result's first axis."""
    *operands, result = (np.load(path, mmap_mode="r") for path in paths)
    inputs, output = subscripts.split("->")
    sample = np.linspace(0, len(result) - 1, 8).astype(int)
    sampled = [
        operand[(slice(None),) * axes.index(output[0]) + (sample,)] if output[0] in axes else operand
        for operand, axes in zip(operands, inputs.split(","), strict=True)
    ]
    expected = np.einsum(subscripts, *sampled, optimize=True)
    np.testing.assert_allclose(result[sample], expected, rtol=0, atol=1e-4 * np.abs(expected).max())


if HOW == "dask":
    with_dask(*WORDS)
elif HOW == "gram":
    gram(*WORDS)
else:
    check(*WORDS)
