"""Arrays by name, from a file that `numpy.savez` wrote."""

from __future__ import annotations

import numpy as np

from convkit.ir.graph import Array
from convkit.system.errors import ConvkitError, first_line
from convkit.system.files import PathLike, as_path, check_model_file
from convkit.system.folders import is_clutter
from convkit.system.limits import UNBACKED_BYTES, check_packing


def read_npz(path: PathLike) -> dict[str, Array]:
    """Every array of the file. Nothing is unpickled."""
    path = as_path(path)
    check_model_file(path)
    try:
        check_packing(path, path.stat().st_size, path, spare=UNBACKED_BYTES.most)  # masks and zeros pack very well
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            arrays = {name: archive[name] for name in archive if not any(map(is_clutter, name.split("/")))}
        if others := [name for name, data in arrays.items() if not isinstance(data, np.ndarray)]:
            raise ValueError(f"{others[0]!r} in it is no array")
    except ConvkitError:
        raise
    except Exception as error:  # NumPy and zipfile raise many kinds
        raise ConvkitError(f"{path} is not an .npz file of arrays by name: {first_line(error)}") from error
    return arrays
