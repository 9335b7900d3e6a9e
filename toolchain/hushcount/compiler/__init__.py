"""The compiler from int8 `.tflite` models to C and Thumb assembly."""

from hushcount.base.tflite.flatbuffer import ModelError
from hushcount.compiler.folder import Folder, generate
from hushcount.compiler.network import Network
from hushcount.compiler.operators import read_model
from hushcount.compiler.selection import OverBudget

__all__ = ["Folder", "ModelError", "Network", "OverBudget", "generate", "read_model"]
