"""Values as bytes, in formats that outlive library upgrades.

A DataFrame is an Arrow file, which readers map rather than copy. Anything else is a safetensors file: its arrays and
bytes are tensors, and the structure around them is JSON. Only objects that have no such form, as fitted scikit-learn
estimators, are pickled inside it.
"""

import json
import pickle
from dataclasses import fields
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
import pyarrow as pa
import safetensors.numpy

from oofstack.competition.arrays import Array
from oofstack.competition.folds import Fold, FoldPlan, Scheme
from oofstack.competition.predictions import Predictions
from oofstack.competition.truth import Truth

_RECORDS = {record.__name__: record for record in (Fold, FoldPlan, Predictions, Scheme, Truth)}


def encode(value: object) -> tuple[str, bytes]:
    """A file suffix and the content. Equal values give equal bytes. A frame's index is not kept."""
    if isinstance(value, pd.DataFrame):
        return "arrow", _frame_bytes(value)
    tensors: dict[str, Array] = {}
    tensors["structure"] = np.frombuffer(json.dumps(_flatten(value, tensors)).encode(), dtype=np.uint8)
    return "safetensors", safetensors.numpy.save(tensors)


def decode(suffix: str, content: pa.Buffer | bytes) -> Any:
    if suffix == "arrow":
        table = pa.ipc.open_file(content).read_all()
        if not table.num_columns:
            return pd.DataFrame(index=pd.RangeIndex(int(table.schema.metadata[b"rows"])))
        return table.to_pandas(split_blocks=True, use_threads=False)
    tensors = safetensors.numpy.load(bytes(content))
    return _rebuild(json.loads(tensors["structure"].tobytes()), tensors)


def _frame_bytes(frame: pd.DataFrame) -> bytes:
    sink = pa.BufferOutputStream()
    write_frame(frame, sink)
    return bytes(sink.getvalue())


def write_frame(frame: pd.DataFrame, sink: pa.NativeFile) -> None:
    # NaN stays a float rather than becoming a null, so that a reader can use the column where it lies.
    columns = [
        pa.array(column, from_pandas=not (isinstance(column.dtype, np.dtype) and column.dtype.kind == "f"))
        for _, column in frame.items()
    ]
    table = pa.table(columns, names=list(frame.columns), metadata={"rows": str(len(frame))}).combine_chunks()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table)


def _flatten(value: Any, tensors: dict[str, Array]) -> Any:
    def tensor(kind: str, content: Array | bytes) -> dict[str, str]:
        name = str(len(tensors))
        tensors[name] = (
            np.frombuffer(content, np.uint8) if isinstance(content, bytes) else np.require(content, None, "C")
        )
        return {kind: name}

    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return tensor("array", value)
    if isinstance(value, np.ndarray) and value.dtype.kind in "mM":
        return {"times": [value.dtype.str, tensor("array", value.view(np.int64))]}
    if isinstance(value, np.ndarray):
        return {"objects": _flatten(value.tolist(), tensors)}
    if isinstance(value, bytes | bytearray):
        return tensor("bytes", bytes(value))
    if isinstance(value, pd.DataFrame):
        return tensor("frame", _frame_bytes(value))
    if type(value) is list:
        return [_flatten(item, tensors) for item in value]
    if type(value) is tuple:
        return {"tuple": _flatten(list(value), tensors)}
    if type(value) is dict:
        return {"dict": [_flatten(list(pair), tensors) for pair in value.items()]}
    if type(value) in _RECORDS.values():
        content = {field.name: getattr(value, field.name) for field in fields(value)}
        return {"record": [type(value).__name__, _flatten(content, tensors)]}
    # The same as pickle for a library's objects. It also holds classes that a notebook defines, which pickle cannot.
    return tensor("pickle", cloudpickle.dumps(value))


def _rebuild(node: Any, tensors: dict[str, Array]) -> Any:
    match node:
        case list():
            return [_rebuild(item, tensors) for item in node]
        case {"array": name}:
            return tensors[name]
        case {"times": [dtype, array]}:
            return _rebuild(array, tensors).view(dtype)
        case {"objects": items}:
            return np.array(_rebuild(items, tensors), dtype=object)
        case {"bytes": name}:
            return tensors[name].tobytes()
        case {"frame": name}:
            return decode("arrow", tensors[name].tobytes())
        case {"tuple": items}:
            return tuple(_rebuild(items, tensors))
        case {"dict": pairs}:
            return dict(_rebuild(pairs, tensors))
        case {"record": [name, content]}:
            return _RECORDS[name](**_rebuild(content, tensors))
        case {"pickle": name}:
            return pickle.loads(tensors[name].tobytes())
    return node
