"""Rewrite a float32 ONNX graph so that its products run in float16.

Norms, value scaling, resizing and the output layer stay in float32, and so does a convolution that
reads the image, whose faint detail float16 would round away. TensorRT takes its precision from
the graph, so the types are explicit.
"""

from collections.abc import Callable, Iterable

import numpy as np
import onnx_ir as ir

HALF, FLOAT = ir.DataType.FLOAT16, ir.DataType.FLOAT
PRODUCTS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
# Rounding before these is as good as rounding after them, and halves their memory traffic.
MOVES = {"Relu", "Concat"}


def halve(graph: ir.Graph) -> None:
    """Change the graph in place."""
    chosen = _choose(list(graph))
    halves: dict[ir.Value, ir.Value] = {}

    def half_of(value: ir.Value, user: ir.Node) -> ir.Value:
        if value in halves:
            return halves[value]
        if value.const_value is None:
            node = _cast(value, HALF)
            graph.insert_before(user, node)
            halves[value] = node.outputs[0]
        else:
            with np.errstate(over="ignore"):  # The parity check refuses what overflows.
                tensor = ir.tensor(value.const_value.numpy().astype(np.float16))
            halves[value] = ir.val(f"{value.name}.half", HALF, value.shape, const_value=tensor)
            graph.register_initializer(halves[value])
        return halves[value]

    for node in list(graph):
        if node not in chosen:
            continue
        for place, value in enumerate(node.inputs):
            if value is not None:
                node.replace_input_with(place, half_of(value, node))
        result = node.outputs[0]
        result.dtype = HALF
        users = list(result.uses())
        back = _cast(result, FLOAT)
        graph.insert_after(node, back)
        halves[back.outputs[0]] = result
        for user, place in users:
            user.replace_input_with(place, back.outputs[0])


def spell_out_rounding(graph: ir.Graph) -> None:
    """Turn a halved graph into a float32 one that rounds wherever a GPU would.

    On a CPU, ONNX Runtime runs float16 layers in float32 and drops the casts around them, which
    hides both the rounding and the overflow of activations. It does keep a pair of casts.
    """
    results = [value for node in graph for value in node.outputs]
    for value in [*graph.initializers.values(), *results]:
        users, producer = list(value.uses()), value.producer()
        if value.dtype != HALF or not users:
            continue
        casts = []
        if producer is not None and producer.op_type != "Cast":
            value.dtype = FLOAT
            casts.append(_cast(value, HALF))
        casts.append(_cast(casts[0].outputs[0] if casts else value, FLOAT))
        if producer is None:
            graph.insert_before(graph[0], casts)
        else:
            graph.insert_after(producer, casts)
        for user, place in users:
            user.replace_input_with(place, casts[-1].outputs[0])


def _cast(value: ir.Value, to: ir.DataType) -> ir.Node:
    result = ir.Value(name=f"{value.name}.{to.name}", type=ir.TensorType(to), shape=value.shape)
    return ir.node("Cast", [value], {"to": int(to)}, outputs=[result])


def _choose(nodes: list[ir.Node]) -> set[ir.Node]:
    after_a_layer = _beyond_layers(nodes, ir.Node.predecessors)
    before_a_layer = _beyond_layers(nodes[::-1], ir.Node.successors)
    chosen: set[ir.Node] = set()
    for node in reversed(nodes):
        if _is_layer(node):
            if node in before_a_layer and (node in after_a_layer or node.op_type != "Conv"):
                chosen.add(node)
        elif node.op_type in MOVES and node.successors() and chosen.issuperset(node.successors()):
            chosen.add(node)
    return chosen


def _beyond_layers(
    nodes: list[ir.Node], neighbours: Callable[[ir.Node], Iterable[ir.Node]]
) -> set[ir.Node]:
    """The nodes from which a layer is reached by way of `neighbours`, which come first."""
    found: set[ir.Node] = set()
    for node in nodes:
        if any(other in found or _is_layer(other) for other in neighbours(node)):
            found.add(node)
    return found


def _is_layer(node: ir.Node) -> bool:
    """A product with stored weights. Resizing multiplies by weights that the graph computes."""
    stored = any(value is not None and value.const_value is not None for value in node.inputs)
    return node.op_type in PRODUCTS and stored
