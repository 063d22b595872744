"""A model's graph in onnxruntime, fed as docs/onnx.md says."""

import numpy as np
import onnx
import onnxruntime
import pandas as pd
from scipy import sparse

TYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64}


class Served:
    def __init__(self, model, folder, **options):
        path = folder / "model.onnx"
        model.to_onnx(path, **options)
        onnx.checker.check_model(path, full_check=True)
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(path, settings)
        self.inputs = {each.name: each.type for each in self.session.get_inputs()}
        graph = onnx.shape_inference.infer_shapes(onnx.load(path)).graph
        types = {each.type.tensor_type.elem_type for each in graph.value_info}
        self.has_float64 = onnx.TensorProto.DOUBLE in types

    def __call__(self, X):
        X = X.toarray() if sparse.issparse(X) else X
        if list(self.inputs) == ["X"]:
            feed = {"X": np.asarray(X, TYPES[self.inputs["X"]])}
        else:
            X = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X).add_prefix("x")
            feed = {name: as_input(X[name], kind) for name, kind in self.inputs.items()}
        names = [each.name for each in self.session.get_outputs()]
        return dict(zip(names, self.session.run(None, feed), strict=True))


def as_input(column, kind):
    if kind == "tensor(string)":
        return np.array(["" if pd.isna(cell) else str(cell) for cell in column], object)
    if column.dtype.kind == "M":
        column = (column - pd.Timestamp(0)) / pd.Timedelta(seconds=1)
    return np.array(column.tolist(), TYPES[kind])
