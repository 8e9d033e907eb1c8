"""The orders of tests/install/test_import_order.py, with PyTorch too."""

from tests.install.conftest import model  # noqa: F401
from tests.install.test_import_order import check_order, in_every_order


@in_every_order("adjoin", "jax", "onnxruntime", "torch")
def test_beside_pytorch_jax_and_onnx_runtime(order, model):  # noqa: F811
    check_order(order, model)
