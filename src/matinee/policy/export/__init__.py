"""A policy as an ONNX file."""

from pathlib import Path

from matinee.errors import UsageError, import_extra
from matinee.policy.loading import loaded
from matinee.policy.policy import Policy
from matinee.storage.files import PathLike, destination, make_folder, replacing


def export(policy: Policy | PathLike, file: PathLike) -> Path:
    """Write a policy, or the one in a run folder, as an ONNX model: raw observations in, real actions out."""
    path, policy = destination("file", file, [".onnx"]), loaded(policy)
    if not isinstance(policy, Policy):
        raise UsageError(f"export needs a policy such as run.policy, not a {type(policy).__name__}.")
    import_extra("onnx", "onnx")
    from matinee.policy.export.model import onnx_model

    model = onnx_model(policy)
    make_folder(path.parent)
    with replacing(path) as unfinished:
        unfinished.write_bytes(model.SerializeToString())
    return path
