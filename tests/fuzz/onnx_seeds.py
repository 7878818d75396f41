"""Writes the small models of ONNX's node tests into a folder, as seeds for onnx_fuzz."""

import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

LARGEST_SEED = 4096


def main(folder: Path) -> None:
    warnings.simplefilter("ignore")
    for case in collect_testcases():
        model = case.model
        # Shapes, axes and scales must be constant for a node to be translated.
        for info, value in list(zip(model.graph.input, case.data_sets[0][0], strict=True))[1:]:
            if isinstance(value, np.ndarray | np.generic) and value.size <= 16 and value.dtype.kind in "biuf":
                model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), info.name))
        if model.ByteSize() <= LARGEST_SEED:
            (folder / case.name).write_bytes(model.SerializeToString())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
