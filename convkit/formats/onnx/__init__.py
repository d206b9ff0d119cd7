"""ONNX: build nodes for any opset, write a model, and run it in onnxruntime."""
