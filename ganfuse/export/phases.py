"""Rewrite wide transposed convolutions as four 2×2 convolutions, which CPUs run faster.

Each pixel of a stride-2 4×4 transposed convolution meets only four taps, and which four depends on
whether its row and column are odd. ONNX Runtime's CPU convolutions have blocked weights and run
near the processor's peak, while its transposed ones repack their weights on every call.
"""

from itertools import product

import numpy as np
import onnx_ir as ir

# With fewer output channels, interleaving the four results costs more than is gained.
FEWEST = 64
# For even and for odd outputs: the taps that meet the earlier and the later input pixel.
_TAPS = ([3, 1], [2, 0])


def split_phases(graph: ir.Graph) -> None:
    """Change the graph in place."""
    for node in list(graph):
        if node.op_type != "ConvTranspose":
            continue
        x, stored, *bias = node.inputs
        if stored is None or stored.const_value is None:
            continue
        weight, result = stored.const_value.numpy(), node.outputs[0]
        form = [list(node.attributes.get_ints(name, ())) for name in ("strides", "pads")]
        if weight.shape[2:] != (4, 4) or form != [[2, 2], [1] * 4] or weight.shape[1] < FEWEST:
            continue
        tape = ir.tape.Tape()
        phases = []
        for row, column in product((0, 1), repeat=2):
            taps = weight[:, :, _TAPS[row]][:, :, :, _TAPS[column]].swapaxes(0, 1)
            tensor = ir.tensor(np.ascontiguousarray(taps))
            part = ir.val(
                f"{stored.name}.{row}{column}", tensor.dtype, taps.shape, const_value=tensor
            )
            graph.register_initializer(part)
            pads = {"pads": [1 - row, 1 - column, row, column]}
            phases.append(tape.op("Conv", [x, part, *bias], pads))
        joined = _interleave(tape, phases)
        ir.convenience.replace_nodes_and_values(graph, node, [node], tape.nodes, [result], [joined])


def _interleave(tape: ir.tape.Tape, phases: list[ir.Value]) -> ir.Value:
    """DepthToSpace as copies of rows and one matrix transposition, which take half its time."""
    two_rows, doubled = (
        tape.op("Constant", [], {"value_ints": values}) for values in ([2, -1], [1, 1, 2, 2])
    )
    columns = [tape.op("Concat", phases[column::2], {"axis": 3}) for column in (0, 1)]
    both = tape.op("Reshape", [tape.op("Concat", columns, {"axis": 0}), two_rows])
    shape = tape.op("Mul", [tape.op("Shape", phases[:1]), doubled])
    return tape.op("Reshape", [tape.op("Transpose", [both], {"perm": [1, 0]}), shape])
