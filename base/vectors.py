"""Arithmetic on whole columns: Arrow's lists and numbers as numpy arrays, and back."""

import numpy as np
import pyarrow as pa

from audiolake.base.lazy import pc
from audiolake.base.units import ROUND_UP


def floats(array: pa.Array) -> np.ndarray:
    """Return a writable copy, with NaN for null."""
    return np.array(array.to_numpy(zero_copy_only=False), np.float64)


def lengths(lists: pa.Array) -> np.ndarray:
    """Return each list's length. A null list counts as empty."""
    return pc.list_value_length(lists).fill_null(0).to_numpy()


def parent_indices(lists: pa.Array) -> np.ndarray:
    """Return the list that each item of `lists.flatten()` is in.

    >>> parent_indices(pa.array([["a", "b"], None, ["c"]])).tolist()
    [0, 0, 2]
    """
    return np.repeat(np.arange(len(lists)), lengths(lists))


def indices_within_runs(counts: np.ndarray) -> np.ndarray:
    """Number the items of consecutive runs of these lengths, each run from 0.

    >>> indices_within_runs(np.array([2, 3])).tolist()
    [0, 1, 0, 1, 2]
    """
    run_starts = np.cumsum(counts) - counts
    return np.arange(counts.sum()) - np.repeat(run_starts, counts)


def lists_of(counts: np.ndarray, values: pa.Array, mask: pa.Array = None) -> pa.ListArray:
    """Cut `values` into lists whose lengths are `counts`. A list is null where `mask` is true.

    >>> lists_of(np.array([2, 1]), pa.array(["a", "b", "c"])).to_pylist()
    [['a', 'b'], ['c']]
    """
    offsets = np.concatenate([[0], np.cumsum(counts)]).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, values, mask=mask)


def frames_at(seconds: np.ndarray, rate: np.ndarray) -> np.ndarray:
    """Like `units.to_frames`, as floats, so that an unknown rate gives NaN."""
    return np.floor(seconds * rate + ROUND_UP)
