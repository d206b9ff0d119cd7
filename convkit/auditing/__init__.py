"""Check an ONNX file that another converter wrote against the source that it came from."""

from convkit.auditing.comparison import audit

__all__ = ["audit"]
