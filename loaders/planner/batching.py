"""Cutting one window's rows into batches, and ordering the batches. Pure numpy."""

import numpy as np

from audiolake.loaders.planner import hashing
from audiolake.loaders.planner.budget import Budget

# A cell's width at the mean length, as a share of that length. Padding is about half of it.
CELL = 0.02
# With few batches, cells widen to this many over their number, so that batch-mates still change.
CELL_BATCHES = 2


def cut(capacity: np.ndarray, limits: np.ndarray | None) -> np.ndarray:
    """Return the bounds of the fewest batches that keep the rows' order.

    No batch is larger than the `capacity` of any row in it, and one that starts at i ends by `limits[i]`.
    """
    count = len(capacity)
    if limits is None and capacity.min() == capacity.max():
        return np.append(np.arange(0, count, capacity[0]), count)
    counting = np.arange(min(count, capacity.max()))
    reach = np.minimum(np.arange(count) + capacity, count if limits is None else limits)
    bounds, start = [0], 0
    while start < count:
        size = int(reach[start]) - start
        if size > 1:
            smallest = np.minimum.accumulate(capacity[start : start + size])
            size = int(np.count_nonzero(smallest > counting[:size]))
        start += size
        bounds.append(start)
    return np.array(bounds)


def in_order(
    budget: Budget, seconds: np.ndarray, tokens: np.ndarray | None, rows: np.ndarray | None
) -> np.ndarray:
    """Return the bounds of batches of the rows as they come. `rows` names them, if some may repeat."""
    capacity = np.maximum(budget.capacity(seconds, budget.buckets(seconds, tokens)), 1)
    return cut(capacity, None if rows is None else _before_repeats(rows))


def by_length(
    budget: Budget,
    seconds: np.ndarray,
    tokens: np.ndarray | None,
    tickets: np.ndarray,
    rows: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return an order that puts rows of similar length together, and the bounds of its batches.

    Lengths are rounded into narrow cells, and a cell's rows are in the random order of their `tickets`. Every
    row is budgeted as its cell's longest, so the same rows make the same number of batches in each epoch.
    """
    count = len(seconds)
    buckets = budget.buckets(seconds, tokens)
    capacity = np.maximum(budget.capacity(seconds, buckets), 1)
    cells = _cells(seconds, capacity) if budget.settings.bucketing else np.zeros(count, np.int64)
    if buckets is not None:
        cells += buckets * (int(cells.max()) + 1)
    if budget.settings.bucketing:
        lowest = np.full(int(cells.max()) + 1, capacity.max())
        np.minimum.at(lowest, cells, capacity)
        capacity = lowest[cells]
    keys = [cells]
    layers = None if rows is None else _layers(rows, tickets)
    if layers is not None:
        # Up one layer and down the next, so that a batch can run on from one into the other.
        keys = [np.where(layers % 2, cells.max() - cells, cells), layers]
        keys += [] if buckets is None else [buckets]
    order = _sorted(keys, tickets)
    limits = None
    if buckets is not None:
        limits = buckets[order].searchsorted(buckets[order], "right")
    if rows is not None and layers is not None:
        limits = np.minimum(_before_repeats(rows[order]), count if limits is None else limits)
    return order, cut(capacity[order], limits)


def _cells(seconds: np.ndarray, capacity: np.ndarray) -> np.ndarray:
    """Number the cells. They are wider for short rows, whose large batches would otherwise repeat."""
    mean = max(int(np.rint(seconds * 1000).astype(np.int64).sum()), 1) / 1000 / len(seconds)
    batches = max(int(((1 << 20) // capacity).sum()) >> 20, 1)
    width = max(CELL, CELL_BATCHES / batches)
    relative = seconds / mean
    scale = np.where(relative < 1, relative * np.sqrt(relative) / 1.5, relative - 1 / 3)
    return np.minimum(scale / width, 1 << 14).astype(np.int64)


def _sorted(keys: list[np.ndarray], tickets: np.ndarray) -> np.ndarray:
    """Order by `keys`, the last one first, then by ticket. Sorting packed numbers is the fast way."""
    index_bits, key_bits = len(tickets).bit_length(), int(keys[0].max()).bit_length() + 1
    packed = tickets >> np.uint64(key_bits + index_bits) << np.uint64(index_bits)
    packed |= keys[0].astype(np.uint64) << np.uint64(64 - key_bits) | np.arange(len(tickets), dtype=np.uint64)
    packed.sort()
    order = (packed & np.uint64((1 << index_bits) - 1)).astype(np.int64)
    for key in keys[1:]:
        order = order[np.argsort(key[order], kind="stable")]
    return order


def _layers(rows: np.ndarray, tickets: np.ndarray) -> np.ndarray | None:
    """Deal the rows into as many layers as the most copies of one, with each copy in another layer."""
    order = np.argsort(rows, kind="stable")
    firsts = np.flatnonzero(np.diff(rows[order], prepend=-1))
    copies = np.diff(firsts, append=len(rows))
    most = int(copies.max())
    if most == 1:
        return None
    offsets = np.repeat((tickets[order[firsts]] % np.uint64(most)).astype(np.int64), copies)
    nth = np.arange(len(rows)) - np.repeat(firsts, copies)
    layers = np.empty(len(rows), np.int64)
    layers[order] = (offsets + nth * most // np.repeat(copies, copies)) % most
    return layers


def _before_repeats(rows: np.ndarray) -> np.ndarray:
    """Return, for each start, the first later position at which a row comes for the second time."""
    order = np.argsort(rows, kind="stable")
    same = rows[order[1:]] == rows[order[:-1]]
    again = np.full(len(rows), len(rows))
    again[order[:-1][same]] = order[1:][same]
    return np.minimum.accumulate(again[::-1])[::-1]


def in_runs(longest: np.ndarray, key: np.uint64, group: int, phase: int) -> np.ndarray:
    """Shuffle batches in runs of `group` of similar length, so that the ranks of one step take equally long.

    `phase` batches of the first step came from the window before. What completes that step, and what is left
    for the next window to complete, is taken from the middle lengths, where any two windows are alike.
    """
    count = len(longest)
    head = min(-phase % group, count)
    runs, tail = divmod(count - head, group)
    slots = np.repeat(hashing.shuffled(key, runs), group)
    middle = runs // 2 * group
    slots = np.concatenate([slots[:middle], np.full(head, -1), np.full(tail, runs), slots[middle:]])
    by_size = np.argsort(longest, kind="stable")
    return by_size[np.lexsort((hashing.hashed(~key, np.arange(count)), slots))]
