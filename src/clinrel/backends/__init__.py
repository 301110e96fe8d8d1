"""Inference backends: torch in full or half precision, and ONNX Runtime."""
