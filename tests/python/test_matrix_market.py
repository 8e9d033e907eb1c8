"""Matrix Market files against SciPy."""

import io

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_array_equal

import adjoin as aj
from adjoin import sparse
from adjoin.sparse import CSR
from sparse_matrices import assert_same_entries, scattered


@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric"])
@pytest.mark.parametrize("field", ["real", "integer", "pattern", "array"])
def test_files_that_scipy_writes(field, symmetry, rng):
    dense = np.round(rng.standard_normal((7, 7)) * 9, 0 if field == "integer" else 9)
    dense *= rng.random((7, 7)) < 0.3
    dense = {"general": dense[:, :5], "symmetric": dense + dense.T}.get(symmetry, dense - dense.T)
    file = io.BytesIO()
    if field == "array":
        scipy.io.mmwrite(file, dense, symmetry=symmetry)
    else:
        scipy.io.mmwrite(file, scipy.sparse.coo_array(dense), "a\nremark", field, symmetry=symmetry)
    expected = scipy.sparse.csr_array(scipy.io.mmread(io.BytesIO(file.getvalue())))
    assert_same_entries(sparse.load_matrix_market(file.getvalue()), expected)


def test_saved_files_are_exact(tmp_path, rng):
    a = CSR.from_scipy(scattered(rng, 19, 7, 3).to_scipy().tocoo().tocsr() * 1e-300)
    sparse.save_matrix_market(tmp_path / "a.mtx", a)
    assert_array_equal(scipy.io.mmread(tmp_path / "a.mtx").toarray(), a.to_dense())
    assert_array_equal(sparse.load_matrix_market(tmp_path / "a.mtx").values, a.values)
    with pytest.raises(aj.FileError):
        sparse.load_matrix_market(tmp_path / "absent.mtx")


CLEAN = b"%%MatrixMarket matrix coordinate real symmetric\n% a remark\n2 2 2\n1 1 150\n2 1 -0.5\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(b"\n", b"\r\n"),
        CLEAN.replace(b"\n", b"\r"),
        CLEAN.replace(b"\n", b" \n\n\t\n"),
        CLEAN.replace(b" ", b" \t "),
        CLEAN.upper(),
        CLEAN.lower().rstrip(),
        b"\xef\xbb\xbf" + CLEAN + b"% the end\n",
        CLEAN.replace(b"150", b"1.5D+02"),
        CLEAN.replace(b"150", b"+.15+003"),
        CLEAN.replace(b"remark", b"\xe9" * 5000),
        CLEAN.replace(b"2 2 2", b"2 2 4\n1 1 1e-999\n1 2 0"),
    ],
)
def test_files_as_other_tools_write_them(text):
    assert_array_equal(sparse.load_matrix_market(text).to_dense(), [[150, -0.5], [-0.5, 0]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"", "line 1: expected a first line"),
        (b"\x1f\x8b\x08\x00", "plain text"),
        (CLEAN.replace(b"symmetric", b"upper"), "line 1: expected one of general"),
        (CLEAN.replace(b"2 2 2", b"2 3 2"), "line 3: .* square"),
        (CLEAN.replace(b"2 2 2", b"2 2"), "line 3: expected rows, columns and entries"),
        (CLEAN.replace(b"2 2 2", b"2 2 99999999999"), "ends after 2 entries"),
        (
            CLEAN.replace(b"2 2 2", b"99999999999 99999999999 2"),
            "line 3: expected a number of rows",
        ),
        (CLEAN.replace(b"2 2 2", b"2 2 1"), "line 5: there are more entries"),
        (CLEAN.replace(b"1 1 150", b"0 1 150"), 'line 4: expected a row from 1 to 2, got "0"'),
        (CLEAN.replace(b"2 1 -", b"2 3 -"), "line 5: expected a column from 1 to 2"),
        (CLEAN.replace(b"-0.5", b"-0,5"), 'line 5: expected a number, got "-0,5"'),
        (CLEAN.replace(b" -0.5", b""), "line 5: expected a row, a column and a value"),
    ],
)
def test_malformed_files_name_the_line(text, message):
    with pytest.raises(aj.FormatError, match=message):
        sparse.load_matrix_market(text)
