"""Run one converted layer in MNN, and compare it with what the source gave. Needs only MNN and NumPy.

Exits with 0 if they match, and with 1 if they do not.
"""

import json
import sys
from pathlib import Path


def main() -> int:
    import MNN
    import numpy as np

    folder = Path(__file__).parent
    about = json.loads((folder / "layer.json").read_text(encoding="utf-8"))
    print(about["op"], about["origin"])
    types = {"float32": MNN.expr.float, "int32": MNN.expr.int, "uint8": MNN.expr.uint8, "int8": MNN.expr.int8}
    inputs = [
        MNN.expr.const(data.tobytes(), list(data.shape), MNN.expr.NCHW, types[data.dtype.name])
        for data in np.load(folder / "inputs.npz").values()
    ]
    names = [output["name"] for output in about["outputs"]]
    results = MNN.nn.load_module_from_file(str(folder / "model.mnn"), about["inputs"], names).forward(inputs)
    if len(results) != len(names):
        print("MNN failed to run the layer")
        return 1
    failed = False
    for output, result, expected in zip(
        about["outputs"], results, np.load(folder / "expected.npz").values(), strict=True
    ):
        actual = np.array(result.read()) if 0 not in result.shape else np.zeros(result.shape)
        if actual.shape != expected.shape:
            same, detail = False, f"shape {actual.shape}, expected {expected.shape}"
        else:
            same = bool(np.allclose(actual, expected, output["rtol"], output["atol"], equal_nan=True))
            detail = f"max error {np.abs(actual - expected).max(initial=0):.3g}"
        print(f"{output['name']}: {'ok' if same else 'MISMATCH'}, {detail}")
        failed |= not same
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
