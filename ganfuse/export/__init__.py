"""Models in use: prediction, ONNX, TensorRT and import of the reference's weights."""
