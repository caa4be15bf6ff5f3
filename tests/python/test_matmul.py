"""matmul against numpy, on files that numpy wrote."""

import io
import itertools
from pathlib import Path

import numpy as np
import pytest
from conftest import marla, report

TYPES = ["f4", "f8", "c8", "c16"]
SHAPES = [
    ((700, 33, 33), (700, 33, 33)),
    ((700, 33, 33), (33, 33)),
    ((33, 33), (700, 33, 33)),
    ((5, 1, 7, 9, 4), (6, 1, 4, 11)),
    ((30, 20, 10, 3, 17), (30, 20, 10, 17, 5)),
    ((40, 1, 20, 20), (1, 50, 20, 20)),
    ((50_000, 2, 2), (50_000, 2, 2)),
    ((9, 128, 128), (9, 128, 128)),
    ((100_000, 3), (3, 3)),
    ((3000, 1, 100), (3000, 100, 1)),
    ((3, 1), (1, 16_000)),
    ((17,), (17,)),
    ((3_000_000,), (3_000_000,)),
    ((17,), (40, 17, 5)),
    ((40, 5, 17), (17,)),
    ((300, 20_000), (20_000,)),
    ((200,), (200, 9000)),
    ((700, 1100), (1100, 300)),
    ((300, 10), (10, 9000)),
    ((7, 150, 140), (7, 140, 130)),
    ((0, 3, 3), (0, 3, 3)),
    ((0, 3, 3), (3, 3)),
    ((4, 0, 3), (3, 5)),
    ((4, 2, 3), (3, 0)),
    ((4, 2, 0), (4, 0, 5)),
    ((0,), (0,)),
    ((1, 1), (1, 1)),
]


def draw(shape, dtype, seed):
    random = np.random.default_rng(seed)
    values = random.standard_normal(shape)
    return (values + 1j * random.standard_normal(shape) if np.dtype(dtype).kind == "c" else values).astype(dtype)


def multiply(a, b, *options, **environment):
    np.save("A.npy", a)
    np.save("B.npy", b)
    marla("run", "matmul", "A.npy", "B.npy", "-o", "C.npy", "--overwrite", "--report=r.json", *options, **environment)
    return np.load("C.npy")


def assert_is_product(c, a, b):
    """Within the worst-case rounding bound of numpy's product in double precision."""
    wide = np.result_type(a, b, np.float64)
    assert (c.dtype, c.shape) == (np.result_type(a, b), np.shape(a @ b))
    bound = 4 * (a.shape[-1] + 1) * np.finfo(c.dtype).eps * (np.abs(a).astype(float) @ np.abs(b).astype(float))
    assert np.all(np.abs(c - a.astype(wide) @ b.astype(wide)) <= bound)


def assert_nothing_was_redone():
    assert not [attempt for attempt in report()["attempts"] if attempt["origin"] == "retry"]


@pytest.mark.parametrize(("left", "right"), SHAPES, ids=str)
@pytest.mark.parametrize("dtype", TYPES)
def test_every_shape_in_every_layout_gives_numpys_product(left, right, dtype):
    a, b = draw(left, dtype, 1), draw(right, dtype, 2)
    assert_is_product(multiply(a, b, "--verify"), a, b)
    assert_nothing_was_redone()
    first = Path("C.npy").read_bytes()
    as_numpy_writes_it = io.BytesIO()
    np.save(as_numpy_writes_it, np.load("C.npy"))
    assert first == as_numpy_writes_it.getvalue()
    for stored in [(np.asfortranarray(a), b.astype(f">{dtype}")), (a.astype(f">{dtype}"), np.asfortranarray(b))]:
        multiply(*stored, "--workers=2", "--cores=3", "--tasks=5", MARLA_KERNEL="portable")
        assert Path("C.npy").read_bytes() == first


@pytest.mark.parametrize("size", [(60, 33, 33), (200, 200)])
@pytest.mark.parametrize(("left", "right"), list(itertools.permutations(TYPES, 2)))
def test_mixed_types_are_promoted_as_numpy_does(left, right, size):
    a, b = draw(size, left, 1), draw(size, f">{right}", 2)
    assert_is_product(multiply(a, b), a, b)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("size", [(200, 33, 33), (300, 300)])
@pytest.mark.parametrize("dtype", TYPES)
def test_nan_and_infinity_spread_as_in_numpy_and_raise_no_alarm(size, dtype):
    a, b, random = draw(size, dtype, 1), draw(size, dtype, 2), np.random.default_rng(3)
    for side, value in itertools.product([a, b], [np.nan, -np.nan, np.inf, -np.inf, 0.0]):
        side.flat[random.integers(side.size, size=20)] = value
    c, expected = multiply(a, b, "--verify", "--workers=2"), a @ b
    assert_nothing_was_redone()
    # Which part of a complex infinity becomes NaN differs between numpy's own code paths.
    assert np.array_equal(np.isfinite(c), np.isfinite(expected))
    compared = np.isfinite(expected) if c.dtype.kind == "c" else ...
    np.testing.assert_allclose(c[compared], expected[compared], atol=1e-3)
    first = c.tobytes()
    assert multiply(a, b, "--verify", "--workers=2", "--fault=w1:corrupt", MARLA_KERNEL="portable").tobytes() == first


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("size", [(200, 33, 33), (300, 300)])
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(("low", "high"), [(-0.4, 0.4), (-1.1, -0.45), (0.4, 0.55), (-1.1, 0.95)])
def test_verify_raises_no_alarm_on_ill_scaled_data(size, dtype, low, high):
    random, decades = np.random.default_rng(4), np.log10(np.finfo(dtype).max)
    a, b = (
        (draw(size, dtype, seed) * 10 ** (decades * random.uniform(low, high, size))).astype(dtype) for seed in (1, 2)
    )
    a[..., 1], b[..., 1, :] = a[..., 0], -b[..., 0, :]
    multiply(a, b, "--verify")
    assert_nothing_was_redone()


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_every_version_of_the_format_is_read(version):
    a = draw((5, 4, 4), "f8", 1)
    with open("A.npy", "wb") as file:
        np.lib.format.write_array(file, a, version)
    marla("run", "matmul", "A.npy", "A.npy", "-o", "C.npy")
    assert_is_product(np.load("C.npy"), a, a)


def test_folders_are_paired_by_name_and_either_side_may_be_one_file():
    arrays = {f"{side}/m {n}.npy": draw((n * 9, 8, 8), TYPES[n % 4], n + ord(side)) for side in "AB" for n in range(40)}
    arrays["one.npy"] = draw((8, 8), "f4", 0)
    for name, array in arrays.items():
        Path(name).parent.mkdir(exist_ok=True)
        np.save(name, array)
    Path("A/notes.txt").write_text("not a matrix")
    for sides in [("A", "B"), ("A", "one.npy"), ("one.npy", "B")]:
        marla("run", "matmul", *sides, "-o", "C/", "--overwrite", "--workers=2", "--verify")
        assert len(list(Path("C").glob("*.npy"))) == 40
        for result in Path("C").glob("*.npy"):
            assert_is_product(
                np.load(result), *(arrays.get(side, arrays.get(f"{side}/{result.name}")) for side in sides)
            )


@pytest.mark.parametrize("dtype", ["int32", "uint8", "bool", "float16"])
def test_other_types_are_named_with_the_fix(dtype):
    np.save("A.npy", np.ones((2, 2), dtype))
    said = marla("run", "matmul", "A.npy", "A.npy", "-o", "C.npy", status=2).stderr
    assert f"A.npy holds {dtype}" in said and "astype" in said


@pytest.mark.parametrize(("dtype", "expected"), [("f32", np.float32), ("f64", np.float64)])
def test_generated_matrices_load_and_are_uniform(dtype, expected):
    marla("gen", "matrices", "--count=1000", "--size=20", f"--dtype={dtype}", "-o", "A.npy")
    a = np.load("A.npy")
    assert (a.shape, a.dtype) == ((1000, 20, 20), expected)
    assert a.min() >= 0 and a.max() < 1 and abs(a.mean() - 0.5) < 0.005 and len(np.unique(a)) > 0.98 * a.size


@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ("--rows=6 --columns=200", (6, 200)),
        ("--count=5 --rows=3 --columns=80", (5, 3, 80)),
        ("--count=2 --size=20 --columns=30", (2, 20, 30)),
        ("--size=20", (20, 20)),
    ],
)
def test_generated_matrices_of_any_shape_hold_the_values_of_a_square_stack(options, shape):
    marla("gen", "matrices", "--count=3", "--size=20", "-o", "square.npy")
    marla("gen", "matrices", *options.split(), "-o", "A.npy")
    a = np.load("A.npy")
    assert a.shape == shape and np.array_equal(a.ravel(), np.load("square.npy").ravel()[: a.size])
