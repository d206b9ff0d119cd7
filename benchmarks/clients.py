"""Save real models for transformers.js and Optimum, and compare what each client makes of them with transformers.

    npm install --ignore-scripts --no-package-lock --prefix tests/hub/clients
    python benchmarks/clients.py [--optimum PYTHON] [--optimize] [ID=TASK ...]

PYTHON is that of an environment with optimum-onnx. Speech needs espeak-ng. Embeddings are compared with
`SentenceTransformer.encode`, which needs sentence-transformers.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

import convkit as ck

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.hub import clients


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="ID=TASK")
    parser.add_argument("--optimum", metavar="PYTHON")
    parser.add_argument("--optimize", action="store_true")
    options = parser.parse_args()
    layouts = {"transformers.js": None} | ({"optimum": options.optimum} if options.optimum else {})
    wrong = 0
    for name, task in (dict(each.split("=") for each in options.models) or clients.MODELS).items():
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            given = clients.question(task, folder)
            if task == "feature-extraction":
                from sentence_transformers import SentenceTransformer

                expected = SentenceTransformer(name).encode(given)
            else:
                expected = clients.expected(name, task, given)
            conversion = ck.map(ck.load(name, layout="optimum"))
            conversion = ck.optimize(conversion) if options.optimize else conversion
            for layout, python in layouts.items():
                conversion.save(folder / layout, layout=layout)
                (got,) = clients.ask([{"task": task, "folder": str(folder / layout), "given": given}], folder, python)
                if task == "feature-extraction":
                    error = np.abs(np.array(got) - expected).max()
                    same, shown = error < 1e-5, f"largest error {error:.1e}"
                else:
                    same, shown = got == expected, got if got == expected else f"{got}, not {expected}"
                wrong += not same
                print(f"{name} in {layout}: {'same' if same else 'DIFFERENT'}: {shown}", flush=True)
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
