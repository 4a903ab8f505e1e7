"""The tilings worth timing for a matrix product of a given size."""

from typing import Any, NamedTuple

from ganfuse.kernels.launch import capability, cdiv, limits, power_of_two


class Tile(NamedTuple):
    """A program's `rows` × `columns` results, over 1/`split` of the sum, `depth` terms a turn."""

    rows: int
    columns: int
    depth: int
    warps: int
    stages: int
    split: int = 1

    @property
    def held(self) -> int:
        """The results that each thread keeps in registers."""
        return self.rows * self.columns // (32 * self.warps)

    @property
    def options(self) -> dict[str, Any]:
        """The arguments of a launch."""
        blocks = {"ROWS": self.rows, "COLUMNS": self.columns, "DEPTH": self.depth}
        return blocks | {"num_warps": self.warps, "num_stages": self.stages}

    def __str__(self) -> str:
        split = f" split {self.split}" * (self.split > 1)
        return f"{self.rows}x{self.columns}x{self.depth} w{self.warps}s{self.stages}{split}"


# From the largest down. These need the registers that Hopper's asynchronous matrix
# instructions save, which read their operands straight from shared memory.
_HOPPER = (
    Tile(128, 256, 64, 8, 4),
    Tile(256, 128, 64, 8, 4),
    Tile(128, 128, 64, 4, 3),
    Tile(256, 64, 64, 4, 4),
    Tile(256, 64, 32, 4, 4),
)
_EVERYWHERE = (
    Tile(128, 128, 64, 8, 3),
    Tile(128, 64, 64, 4, 3),
    Tile(64, 128, 64, 4, 3),
    Tile(64, 64, 64, 4, 4),
    Tile(128, 32, 64, 4, 3),
    Tile(64, 32, 128, 4, 3),
    Tile(128, 16, 64, 4, 3),
    Tile(64, 16, 128, 4, 3),
    Tile(16, 128, 64, 4, 4),
    Tile(16, 64, 128, 4, 3),
    Tile(16, 16, 128, 2, 3),
)


def all_tiles() -> list[Tile]:
    """Those that this GPU can hold, with 16-bit operands."""
    tiles = _HOPPER * (capability() == (9, 0)) + _EVERYWHERE
    return [t for t in tiles if 2 * (t.rows + t.columns) * t.depth * t.stages <= limits()[1]]


def tiles_for(rows: int, columns: int, depth: int, copies: int = 1) -> list[Tile]:
    """For `copies` products of this size. Too few tiles to fill the GPU are split along the sum."""
    processors = limits()[0]
    tall, wide = (max(16, power_of_two(side)) for side in (rows, columns))
    fitting = [
        t for t in all_tiles() if t.rows <= max(tall, 64 * (tall > 16)) and t.columns <= wide
    ]
    # Narrow tiles only suit narrow products.
    fitting = [
        t
        for t in fitting
        if t.rows >= min(tall, 64) and t.columns >= min(wide, 64) // (1 + (tall == 64))
    ] or [_EVERYWHERE[-1]]
    found: list[Tile] = []
    for tile in fitting:
        programs = copies * cdiv(rows, tile.rows) * cdiv(columns, tile.columns)
        steps = cdiv(depth, tile.depth)
        if steps <= 4:
            # A short sum is all prologue and epilogue, which only many small programs can hide.
            if tile.held > 64:
                continue
            tile = tile._replace(stages=2)
        elif programs > 16 * processors and len(found) >= 5:
            break
        splits = {max(1, min(waves * processors // programs, steps // 2)) for waves in (1, 2)}
        splits |= {1} if 3 * programs >= processors else set()
        splits = {1} if steps <= 4 and 3 * programs >= processors else splits
        # With equal shares, rounded up, the last programs of some splits would have nothing to do.
        splits = {cdiv(steps, cdiv(steps, split)) for split in splits}
        large = tile.rows * tile.columns >= 128 * 128
        found += [
            tile._replace(split=s) for s in sorted(splits) if not (large and steps < 8 * s > 8)
        ]
    return found or [fitting[-1]]
