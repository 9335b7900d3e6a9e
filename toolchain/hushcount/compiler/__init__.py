"""The compiler from int8 `.tflite` models to C and Thumb assembly."""

from hushcount.compiler.flatbuffer import ModelError
from hushcount.compiler.folder import Folder, generate
from hushcount.compiler.network import Network
from hushcount.compiler.plan import OverBudget
from hushcount.compiler.reader import read_model

__all__ = ["Folder", "ModelError", "Network", "OverBudget", "generate", "read_model"]
