"""The encoder and decoder: written in torch, run in the loop through ONNX Runtime."""
