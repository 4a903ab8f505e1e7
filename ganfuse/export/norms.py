"""Spell out per-image norms in an ONNX graph, summing each row first and then the rows.

ONNX Runtime's own operator adds up a whole map in float32. On a blank image of 3,000 × 3,000 that
drifts by several grey levels.
"""

import onnx_ir as ir


def sum_by_rows(graph: ir.Graph) -> None:
    """Change the graph in place."""
    for node in list(graph):
        if node.op_type != "InstanceNormalization":
            continue
        tape = ir.tape.Tape()
        op, x = tape.op, node.inputs[0]
        across, down, both = (op("Constant", [], {"value_ints": at}) for at in ([3], [2], [1, 2]))
        weight, bias = (op("Unsqueeze", [value, both]) for value in node.inputs[1:])
        epsilon = op("Constant", [], {"value_float": node.attributes.get_float("epsilon", 1e-5)})
        centred = op("Sub", [x, op("ReduceMean", [op("ReduceMean", [x, across]), down])])
        squares = op("ReduceMean", [op("Mul", [centred, centred]), across])
        deviation = op("Sqrt", [op("Add", [op("ReduceMean", [squares, down]), epsilon])])
        result = op("Add", [op("Mul", [centred, op("Div", [weight, deviation])]), bias])
        ir.convenience.replace_nodes_and_values(
            graph, node, [node], tape.nodes, node.outputs, [result]
        )
