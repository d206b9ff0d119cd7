"""The notebook panels. Each works alone, and `Workbench` joins them.

A panel takes what it should show, such as a conversion or a parity, or a `State` that it shares
with other panels.
"""

from convkit.widgets.graph_view import GraphView
from convkit.widgets.model_picker import ModelPicker
from convkit.widgets.ops_panel import OpsPanel
from convkit.widgets.parity_panel import ParityPanel
from convkit.widgets.playground import OpPlayground
from convkit.widgets.state import State
from convkit.widgets.workbench import Workbench

__all__ = ["GraphView", "ModelPicker", "OpPlayground", "OpsPanel", "ParityPanel", "State", "Workbench"]
