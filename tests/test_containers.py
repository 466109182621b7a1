"""Data as people keep it gives the result of the clean array."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from catalogue import ESTIMATORS, IMAGE_ESTIMATORS, ROW_ESTIMATORS, fitted, name_of
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

COUNTS = np.random.default_rng(0).poisson(1.0, (30, 8))


def read_only(X):
    X = X.astype(float)
    X.flags.writeable = False
    return X


DENSE = {
    "list": np.ndarray.tolist,
    "int64": np.asarray,
    "big-endian": lambda X: X.astype(">f8"),
    "object": lambda X: X.astype(object),
    "Fortran": lambda X: np.asfortranarray(X, float),
    "strided": lambda X: np.repeat(X[::-1], 2, axis=1)[::-1, ::2],
    "read-only": read_only,
    "pandas": pd.DataFrame,
    "nullable pandas": lambda X: pd.DataFrame(X).astype("Int64"),
    "polars": pl.DataFrame,
}
SPARSE = [
    sparse.csr_matrix,
    sparse.csr_array,
    sparse.csc_array,
    sparse.coo_matrix,
    sparse.lil_array,
]


def result(estimator, X):
    return fitted(estimator, X).transform(X)


@pytest.mark.parametrize("convert", DENSE.values(), ids=DENSE)
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=name_of)
def test_dense_container(estimator, convert):
    assert_array_equal(
        result(estimator, convert(COUNTS)), result(estimator, 1.0 * COUNTS), strict=True
    )


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=name_of)
def test_booleans(estimator):
    assert_array_equal(
        result(estimator, COUNTS > 0), result(estimator, 1.0 * (COUNTS > 0))
    )


@pytest.mark.parametrize("convert", SPARSE)
@pytest.mark.parametrize("estimator", ROW_ESTIMATORS, ids=name_of)
def test_sparse_container(estimator, convert):
    assert_array_equal(
        result(estimator, convert(COUNTS)), result(estimator, 1.0 * COUNTS)
    )


@pytest.mark.parametrize("kind", ["pandas", "polars"])
@pytest.mark.parametrize("estimator", ROW_ESTIMATORS, ids=name_of)
def test_frames_come_out_with_names(estimator, kind):
    frame = DENSE[kind]({f"x{i}": column for i, column in enumerate(COUNTS.T)})
    model = fitted(estimator, frame).set_output(transform=kind)
    out = model.transform(frame)
    assert type(out) is type(frame)
    assert list(out.columns) == list(model.get_feature_names_out())
    assert_allclose(out.to_numpy(), result(estimator, COUNTS))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("estimator", ROW_ESTIMATORS[:5], ids=name_of)
def test_sparse_rows_are_never_dense_all_at_once(estimator):
    X = sparse.random_array(
        (60_000, 200), density=0.02, format="csr", rng=0, dtype=np.float32
    )
    result(estimator, X[:100])  # Compiles.
    tracemalloc.start()
    fitted(
        type(estimator)(**estimator.get_params(deep=False) | {"n_jobs": 2}), X
    ).transform(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.7 * 4 * 60_000 * 200


@pytest.mark.parametrize("convert", [list, tuple, lambda X: [list(row) for row in X]])
def test_masked_rows_in_a_list_keep_their_masks(convert):
    masked = np.ma.masked_equal(np.where(COUNTS > 2, -999, COUNTS), -999)
    coder, other = ROW_ESTIMATORS[1], ROW_ESTIMATORS[0]
    assert_array_equal(
        result(coder, convert(masked)),
        result(coder, np.where(COUNTS > 2, np.nan, COUNTS)),
    )
    with pytest.raises(ValueError, match="NaN"):
        clone(other).fit(convert(masked))


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=name_of)
@pytest.mark.parametrize("kind", ["numpy", "float16", "bfloat16", "graph", "list"])
def test_half_precision_and_tensors_give_the_result_of_float32(estimator, kind):
    X = np.float16(COUNTS)
    if kind != "numpy":
        torch = pytest.importorskip("torch")
        dtype = getattr(torch, kind) if "16" in kind else torch.float32
        X = torch.tensor(X, dtype=dtype, requires_grad=True)
        X = list(X) if kind == "list" else X
    assert_array_equal(
        result(estimator, X), result(estimator, np.float32(COUNTS)), strict=True
    )


@pytest.mark.parametrize("estimator", ROW_ESTIMATORS + IMAGE_ESTIMATORS, ids=name_of)
def test_hdf5_data_set_of_patches(estimator, tmp_path):
    h5py = pytest.importorskip("h5py")
    patches = 1.0 * COUNTS.reshape(30, 2, 4, 1)
    with h5py.File(tmp_path / "patches.h5", "w") as file:
        given = result(estimator, file.create_dataset("patches", data=patches))
    assert_array_equal(given, result(estimator, patches))
