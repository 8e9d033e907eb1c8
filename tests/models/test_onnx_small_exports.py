"""Small models from both of PyTorch's exporters, run on shapes that the export did not see."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import adjoin as aj


class Recurrent(nn.Module):
    axes = ((0, 1),)

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(20, 5)
        self.lstm = nn.LSTM(5, 7, num_layers=2, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(14, 3, batch_first=True)

    def sample(self, batch, length):
        return (torch.randint(20, (batch, length)),)

    def forward(self, tokens):
        return (self.gru(self.lstm(self.embedding(tokens))[0])[0],)


class Decoder(nn.Module):
    """One layer, with a key-value cache."""

    axes = ((0, 1), (0, 2), (0, 2))

    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(12)
        self.projection = nn.Linear(12, 36)

    def sample(self, batch, length):
        return torch.randn(batch, length, 12), *torch.randn(2, batch, 3, 9 - length, 4)

    def forward(self, x, past_keys, past_values):
        batch, length, _ = x.shape
        parts = self.projection(self.norm(x)).chunk(3, -1)
        q, k, v = (part.view(batch, length, 3, 4).transpose(1, 2) for part in parts)
        k, v = torch.cat([past_keys, k], 2), torch.cat([past_values, v], 2)
        mask = torch.ones(length, k.shape[2], dtype=torch.bool).tril(past_keys.shape[2])
        y = functional.scaled_dot_product_attention(q, k, v, mask)
        return x + functional.gelu(y.transpose(1, 2).reshape(batch, length, 12)), k, v


class UNet(nn.Module):
    axes = ((0, 2, 3),)

    def __init__(self):
        super().__init__()
        self.down = nn.Conv2d(3, 4, 3, padding=1, padding_mode="reflect")
        self.norm = nn.GroupNorm(2, 4)
        self.up = nn.ConvTranspose2d(8, 2, 3, stride=2, padding=1, output_padding=1)

    def sample(self, batch, length):
        return (torch.randn(batch, 3, length + 4, length + 7),)

    def forward(self, x):
        fine = functional.silu(self.norm(self.down(x)))
        coarse = functional.max_pool2d(fine, 2, ceil_mode=True)
        coarse = functional.interpolate(coarse, size=fine.shape[2:], mode="bilinear")
        y = self.up(torch.cat([fine, coarse], 1))
        return (
            functional.interpolate(y, scale_factor=0.6),
            functional.interpolate(y, scale_factor=0.7, mode="bicubic"),
            functional.interpolate(y, size=(7, 5), mode="bilinear", align_corners=True),
        )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("kind", [Recurrent, Decoder, UNet])
def test_outputs_and_gradients_agree(kind, dynamo, tmp_path):
    torch.manual_seed(0)
    theirs, path = kind().eval(), tmp_path / "model.onnx"
    names = [f"x{i}" for i in range(len(kind.axes))]
    if dynamo:
        shapes = tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in kind.axes)
        options = {"dynamic_shapes": shapes}
    else:
        options = {"dynamic_axes": dict(zip(names, map(list, kind.axes), strict=True))}
    torch.onnx.export(
        theirs, theirs.sample(2, 5), path, input_names=names, dynamo=dynamo, **options
    )
    model = aj.load_onnx(path)

    for sizes in [(1, 9), (3, 7)]:
        given = theirs.sample(*sizes)
        inputs = {name: x.numpy() for name, x in zip(names, given, strict=True)}
        outputs, expected = model(**inputs), theirs(*given)
        for port, wanted in zip(model.outputs, expected, strict=True):
            np.testing.assert_allclose(outputs[port.name], wanted.detach(), rtol=0, atol=2e-5)

    def loss(params):
        return aj.sum(aj.sin(model.apply(params, **inputs)[model.outputs[0].name]))

    gradients = aj.grad(loss)(model.params)
    expected[0].sin().sum().backward()
    # The exporters rename the weights that they rearrange.
    shared = [(name, weight) for name, weight in theirs.named_parameters() if name in gradients]
    assert shared
    for name, weight in shared:
        np.testing.assert_allclose(gradients[name], weight.grad, rtol=1e-4, atol=1e-4)
