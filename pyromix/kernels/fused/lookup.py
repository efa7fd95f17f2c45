"""The kernel for discrete columns.

Several columns are packed into one code, and their joint table is built once a pass. Scoring a
row is then one vector addition for each code, with the components along the SIMD lanes, and the
statistics are a histogram. Sums of logarithms keep probabilities of 0 and 1 exact.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch

from pyromix.data.rows import Rows, blocks
from pyromix.kernels.fused.compiling import compiled, compiled_method, entry_point
from pyromix.kernels.fused.layout import transpose
from pyromix.kernels.fused.plan import Plan
from pyromix.kernels.fused.simd import aligned, entry, load, store, whole_registers, width, zero
from pyromix.kernels.fused.sweep import BLOCK
from pyromix.kernels.terms import Counts, Lookup
from pyromix.kernels.threads import thread_map

MOST_STATES = 256  # of one code
TABLE_CELLS = 2**22
TILE = 8  # codes that are worked on together


class Packed(NamedTuple):
    """The components are cut into chunks of one register each, and `K` is k in whole chunks."""

    codes: np.ndarray  # [tiles, n, 4 or TILE] uint16
    words: np.ndarray  # the same, as int64
    first: int  # the job's first row
    table: np.ndarray  # [runs, chunks, groups, states · lanes]
    start: np.ndarray  # [1]: the block's first row
    lanes: np.ndarray  # [BLOCK, K]
    sums: np.ndarray  # shaped like the table

    @compiled_method
    def read(self, start: int, size: int) -> None:
        self.start[0] = self.first + start

    @compiled_method
    def score(self, run: int, size: int, logits: np.ndarray) -> None:
        transpose(logits, 0, len(logits), size, self.lanes, 0)
        _visit(self, run, size, False)
        transpose(self.lanes, 0, size, len(logits), logits, 0)

    @compiled_method
    def add(self, run: int, size: int, resp: np.ndarray) -> None:
        transpose(resp, 0, len(resp), size, self.lanes, 0)
        _visit(self, run, size, True)


@compiled
def _visit(kernel: Packed, run: int, size: int, adding: bool) -> None:
    """Add each row's entries of the table to its lanes or, if `adding`, its lanes to the sums."""
    _, chunks, groups, _ = kernel.table.shape
    for chunk in range(chunks):
        for tile in range(groups // TILE):  # with a constant count, these are unrolled
            _visit_tile(kernel, run, chunk, tile, TILE, size, adding)
        if groups % TILE:
            _visit_tile(kernel, run, chunk, groups // TILE, groups % TILE, size, adding)


@compiled
def _visit_tile(
    kernel: Packed, run: int, chunk: int, tile: int, count: int, size: int, adding: bool
) -> None:
    words, lanes, start = kernel.words, kernel.lanes, kernel.start[0]
    for b in range(size):
        own, row = load(lanes, (b, chunk * width(lanes))), (tile, start + b, 0)
        if adding:
            # All at once: a processor may hold a load back until it knows where earlier stores go.
            low, high = entry(words, row, 0), entry(words, row, words.shape[2] - 1)
            for g in range(count):
                code = ((low if g < 4 else high) >> 16 * (g % 4)) & 0xFFFF
                cell = run, chunk, tile * TILE + g, code * width(lanes)
                store(kernel.sums, cell, load(kernel.sums, cell) + own)
        else:
            for g in range(count):
                place = entry(kernel.codes, row, g) * width(lanes)
                own += load(kernel.table, (run, chunk, tile * TILE + g, place))
            store(lanes, (b, chunk * width(lanes)), own)


class LookupPlan(Plan[Lookup]):
    """Code g holds the columns g, g + groups, g + 2 · groups and so on, as its digits."""

    def __init__(self, term: Lookup, rows: Rows, dtype: Any) -> None:
        super().__init__(term, rows, dtype)
        runs, self.k, self.d, self.size = term.table.shape
        self.base = max(2, self.size + rows.gaps)  # a gap is one more value, with log density 0
        self.lanes, self.spread = whole_registers(1, dtype), whole_registers(self.k, dtype)
        # A table must be much smaller than the rows that it serves, and stay in the last cache.
        states = min(MOST_STATES, len(rows) // 32, TABLE_CELLS // (self.d * self.spread))
        self.groups = -(-self.d // max(1, int(math.log(states + 1.5, self.base))))
        self.members = -(-self.d // self.groups)
        self.nanoseconds = 1 + self.groups * self.spread / self.k / 16
        self.codes = self._codes()
        entries = np.zeros((runs, self.members * self.groups, self.base, self.spread))
        entries[:, : self.d, : self.size, : self.k] = term.table.numpy().transpose(0, 2, 3, 1)
        self.entries = entries.reshape(runs, self.members, self.groups, self.base, self.spread)

    def kernel(self, runs: slice, span: slice) -> Packed:
        entries, chunks = self.entries[runs], self.spread // self.lanes
        shape = len(entries), chunks, self.groups, self.base**self.members * self.lanes
        table, sums = aligned((2, *shape), self.dtype)
        _join(entries, table)
        lanes = aligned((BLOCK, self.spread), self.dtype)
        codes = self.codes.view(np.uint16), self.codes
        return Packed(*codes, span.start, table, np.zeros(1, np.int64), lanes, sums)

    def collect(self, kernel: Packed) -> np.ndarray:
        counts = np.zeros((len(kernel.sums), *self.entries.shape[1:]))
        _separate(kernel.sums, counts)
        return counts

    def finish(self, totals: np.ndarray) -> Counts:
        by_column = totals.reshape(len(totals), -1, self.base, self.spread).transpose(0, 3, 1, 2)
        return Counts(torch.from_numpy(by_column[:, : self.k, : self.d, : self.size].copy()))

    def _codes(self) -> np.ndarray:
        key = "codes", self.term.columns, self.size, self.groups
        if key not in self.rows.derived:
            tiles, each = -(-self.groups // TILE), TILE if self.groups > 4 else 4
            codes = np.empty((tiles, len(self.rows), each // 4), np.int64)
            held = self.rows.x.numpy().dtype
            dtype = held if held in (np.uint8, np.float32, np.int64) else np.float64

            def pack(span: slice) -> None:
                line = np.zeros(tiles * each, np.uint16)
                _pack(self.cells(span, dtype), self.base, self.groups, line, codes, span.start)

            thread_map(pack, list(blocks(len(self.rows), self.d, 2**20)))
            self.rows.derived[key] = codes
        return self.rows.derived[key]


@entry_point
def _pack(
    x: np.ndarray, base: int, groups: int, line: np.ndarray, codes: np.ndarray, start: int
) -> None:
    (n, d), (tiles, _, words) = x.shape, codes.shape
    for b in range(n):
        for g in range(groups):
            line[g] = 0
        place = 1
        for first in range(0, d, groups):
            for g in range(min(groups, d - first)):
                value = x[b, np.uint64(first + g)]
                line[g] += np.uint16(place) * np.uint16(value if value == value else base - 1)
            place *= base
        for tile in range(tiles):
            for first in range(0, 4 * words, 4):
                word = np.int64(0)
                for g in range(4):
                    word |= np.int64(line[np.uint64(tile * TILE + first + g)]) << 16 * g
                codes[tile, np.uint64(start + b), np.uint64(first // 4)] = word


@entry_point
def _join(entries: np.ndarray, table: np.ndarray) -> None:
    """Fill the table from `entries [runs, members, groups, base, K]`, one digit after another."""
    (_, members, _, base, _), lanes = entries.shape, width(table)
    for run, chunk, g in np.ndindex(table.shape[:3]):
        for member in range(members):
            place = base**member * lanes
            for value in range(base - 1, -1, -1):
                own = load(entries, (run, member, g, value, chunk * lanes))
                for rest in range(0, place, lanes):
                    joint = own + load(table, (run, chunk, g, rest))
                    store(table, (run, chunk, g, value * place + rest), joint)


@entry_point
def _separate(histogram: np.ndarray, counts: np.ndarray) -> None:
    """Take each column's counts from the histogram, as the digits are summed out of it."""
    (_, members, _, base, _), lanes = counts.shape, width(counts)
    for run, chunk, g in np.ndindex(histogram.shape[:3]):
        for member in range(members - 1, -1, -1):
            place = base**member * lanes
            for value in range(base):
                count = zero(counts)
                for rest in range(0, place, lanes):
                    share = load(histogram, (run, chunk, g, value * place + rest))
                    count += share
                    if value:
                        folded = run, chunk, g, rest
                        store(histogram, folded, load(histogram, folded) + share)
                store(counts, (run, member, g, value, chunk * lanes), count)
