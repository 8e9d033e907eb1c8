"""Pretrained models, exported with torch.onnx, beside PyTorch."""

import numpy as np
import pytest
import torch
import transformers

import adjoin as aj

#: The name of each model's input, and its shape.
MODELS = {
    "openai/whisper-tiny": ("input_features", (1, 80, 3000)),
    "microsoft/resnet-50": ("pixel_values", (1, 3, 224, 224)),
    "google/vit-base-patch16-224": ("pixel_values", (1, 3, 224, 224)),
    "google-bert/bert-base-uncased": ("input_ids", (2, 13)),
    "openai-community/gpt2": ("input_ids", (2, 13)),
}


class HiddenStates(torch.nn.Module):
    def __init__(self, name, port):
        super().__init__()
        model = transformers.AutoModel.from_pretrained(name)
        model.config.use_cache = False
        self.model = model.encoder if model.config.is_encoder_decoder else model
        self.port = port

    def forward(self, x):
        # Without a mask, GPT-2 looks for packed sequences with an operator that torch.onnx lacks.
        mask = {"attention_mask": torch.ones_like(x)} if self.port == "input_ids" else {}
        return self.model(**{self.port: x}, **mask).last_hidden_state


@pytest.mark.parametrize("name", MODELS)
def test_an_exported_model_agrees(name, tmp_path):
    port, shape = MODELS[name]
    torch.manual_seed(0)
    x = torch.randint(1000, 9000, shape) if port == "input_ids" else torch.randn(shape)
    theirs, path = HiddenStates(name, port).eval(), tmp_path / "model.onnx"
    with torch.no_grad():
        expected = theirs(x).numpy()
        torch.onnx.export(theirs, (x,), path, input_names=["x"], output_names=["y"], dynamo=False)
    actual = aj.load_onnx(path)(x=x.numpy())["y"]
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * np.abs(expected).max())
