import copy
import math

import numpy as np
import nystrom_attention
import pytest
import torch
import torch_geometric.nn as geometric
from torch import nn
from torch.nn import functional
from torch_geometric.data import Batch, Data

import uhecr
from uhecr import data, interpret, models
from uhecr.interpret.capture import weights as weights_module

REAL = torch.arange(7) < torch.tensor([[7], [4], [5]])


@pytest.fixture(autouse=True)
def _tiny_chunks(monkeypatch):
    monkeypatch.setattr(weights_module, "_CHUNK", 100)


def relative(matrix, keys=None, queries=None):
    """The paper's definition, from a whole matrix (sample, head, query, key)."""
    matrix = matrix.detach().nan_to_num()
    sums = (matrix if queries is None else matrix * queries[:, None, :, None]).sum(dim=2)
    sums = sums if keys is None else sums.masked_fill(~keys[:, None], torch.nan)
    return sums / sums.nansum(dim=-1, keepdim=True)


def assert_close(ours, expected, tolerance=1e-5):
    np.testing.assert_allclose(ours, torch.as_tensor(expected).detach(), atol=tolerance)


class Calls(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


@pytest.mark.parametrize(
    "options", [{}, {"add_bias_kv": True, "add_zero_attn": True}, {"bias": False}]
)
@pytest.mark.parametrize("batch_first", [True, False])
def test_multi_head_attention_with_padding_and_bias(options, batch_first):
    layer = nn.MultiheadAttention(8, 2, 0.5, batch_first=batch_first, **options)
    x = 3 * torch.randn(3, 7, 8).transpose(0, int(not batch_first))
    masks = {
        "key_padding_mask": torch.where(REAL, 0, -torch.inf),
        "attn_mask": torch.randn(6, 7, 7),
    }
    ours = interpret.attention(layer, x, x, x, need_weights=False, **masks)
    assert layer.training
    expected = layer.eval()(x, x, x, average_attn_weights=False, **masks)[1][..., :7]
    assert_close(ours[0], relative(expected, REAL, REAL))


def test_encoder_on_its_fast_path_and_decoder():
    x, memory = torch.randn(2, 3, 7, 8)
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, batch_first=True), 2).eval()
    ours = interpret.attention(encoder, x, src_key_padding_mask=~REAL)
    assert ours.layer.values.tolist() == ["layers.0.self_attn", "layers.1.self_attn"]
    hidden = encoder.layers[0](x, src_key_padding_mask=~REAL)
    expected = encoder.layers[1].self_attn(
        hidden, hidden, hidden, ~REAL, average_attn_weights=False
    )[1]
    assert_close(ours[1], relative(expected, REAL, REAL))
    assert_close(
        interpret.attention(encoder, x, src_key_padding_mask=~REAL, batch_size=2), ours.values
    )

    decoder, seen = nn.TransformerDecoderLayer(8, 2, batch_first=True).eval(), []
    decoder.norm1.register_forward_hook(lambda _, __, output: seen.append(output))
    causal = nn.Transformer.generate_square_subsequent_mask(7)
    ours = interpret.attention(
        decoder, x, memory, causal, memory_key_padding_mask=~REAL, tgt_is_causal=True
    )
    own = decoder.self_attn(x, x, x, attn_mask=causal, average_attn_weights=False)[1]
    cross = decoder.multihead_attn(seen[0], memory, memory, ~REAL, average_attn_weights=False)[1]
    assert_close(ours, torch.stack([relative(own), relative(cross, REAL)]))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"is_causal": True, "scale": 0.9},
        {"attn_mask": REAL[:, None, None]},
        {"attn_mask": torch.linspace(-2, 2, 49).view(7, 7)},
    ],
)
@pytest.mark.parametrize("groups", [4, 2])
def test_dot_product_attention(options, groups):
    query, key = torch.randn(3, 4, 7, 5), torch.randn(3, groups, 7, 5)
    arguments = query, key, torch.eye(7).expand(3, groups, 7, 7)  # the output is then the matrix
    options = options | {"enable_gqa": groups != 4}
    expected = functional.scaled_dot_product_attention(*arguments, **options)
    real = REAL if options.get("attn_mask", query).dtype == torch.bool else None
    ours = interpret.attention(functional.scaled_dot_product_attention, *arguments, **options)
    assert_close(ours[0], relative(expected, real, real))


def by_matmul(q, k, v, mask):
    logits = (q @ k.mT).masked_fill(~mask[:, None, None], -1e9)
    return functional.dropout(torch.special.softmax(logits, -1).double().float(), 0.3, False) @ v


def by_einsum(q, k, v, mask):
    logits = torch.einsum("bhid,bhjd->bijh", q, k).masked_fill(~mask[:, None, :, None], -torch.inf)
    return torch.einsum("bijh,bhjd->bhid", torch.softmax(logits, 2), v)


def by_merged_heads(q, k, v, mask):
    logits = (
        torch.bmm(q.flatten(0, 1), k.flatten(0, 1).mT)
        - 1e5 * ~mask.repeat_interleave(2, 0)[:, None]
    )
    return torch.bmm(functional.softmax(logits, dim=-1), v.flatten(0, 1)).unflatten(0, (3, 2))


def by_stacked_heads(q, k, v, mask):
    q, k, v = (torch.cat(t.unbind(1), 0) for t in (q, k, v))
    weights = nn.Softmax(2)(q.bmm(k.mT).masked_fill(~mask.repeat(2, 1)[:, None], -torch.inf))
    return torch.stack(weights.bmm(v).split(3), 1)


def by_transposes(q, k, v, mask):
    weights = (k @ q.mT).masked_fill(~mask[:, None, :, None], -torch.inf).softmax(-2)
    return (v.mT @ weights).mT


def by_fused_function(q, k, v, mask):
    return functional.scaled_dot_product_attention(q, k, v, mask[:, None, None], scale=1.0)


@pytest.mark.parametrize(
    "mix",
    [by_matmul, by_einsum, by_merged_heads, by_stacked_heads, by_transposes, by_fused_function],
)
@pytest.mark.parametrize("cross", [False, True])
def test_hand_written_attention_its_values_and_its_ablation(mix, cross):
    def project(self, x, other):
        pairs = zip(self.maps, (other, x, x), strict=True)
        return [linear(t).unflatten(-1, (2, 4)).transpose(1, 2) for linear, t in pairs]

    maps = nn.ModuleList(nn.Linear(8, 8) for _ in range(3))
    model = Calls(lambda self, x, other: mix(*project(self, x, other), REAL), maps=maps)
    x = torch.randn(3, 7, 8)
    inputs = x, torch.randn(3, 7, 8) if cross else x
    q, k, v = project(model, *inputs)
    matrix = (q @ k.mT).masked_fill(~REAL[:, None, None], -torch.inf).softmax(-1)
    queries = None if cross else REAL
    assert_close(interpret.attention(model, *inputs)[0], relative(matrix, REAL, queries))
    weighted = interpret.attention(model, *inputs, value_weighted=True)[0]
    assert_close(weighted, relative(matrix * v.norm(dim=-1)[:, :, None], REAL, queries))
    lost = ((matrix @ v) ** 2).mean(dim=(2, 3)).div(2).sqrt().mean(dim=0)
    assert_close(interpret.head_ablation(model, *inputs).effect[0], lost)


def test_attention_pooling():
    model = Calls(lambda self, x: (self.score(x).softmax(1) * x).sum(1), score=nn.Linear(8, 1))
    x = torch.randn(3, 7, 8)
    assert_close(interpret.attention(model, x)[0, :, 0], model.score(x)[..., 0].softmax(1))


@pytest.mark.parametrize(
    "function",
    [
        lambda self, x: self.head(x).softmax(-1),
        lambda self, x: self.head(x).softmax(-1) @ self.head.weight,
        lambda self, x: self.head(x[:, 0]).softmax(-1) @ torch.ones(7, 2),
        lambda self, x: (self.head(x).softmax(-1) * torch.arange(7.0)).sum(-1),
    ],
)
def test_a_classifiers_softmax_is_not_attention(function):
    with pytest.raises(ValueError, match=r"no attention.*TorchScript"):
        interpret.attention(Calls(function, head=nn.Linear(8, 7)), torch.randn(3, 7, 8))


def test_a_named_softmax_is_taken():
    model, x = nn.Sequential(nn.Identity(), nn.Softmax(-1)), torch.randn(3, 7)
    assert_close(interpret.attention(model, x, layers="1")[0, :, 0], x.softmax(-1))


def test_sizes_differ_and_a_module_is_called_twice():
    def function(self, x):
        x = self.wide(x, x, x)[0]
        x = self.wide(x, x, x)[0][:, :4]
        return self.narrow(x, x, x)[0]

    model = Calls(
        function,
        **{
            n: nn.MultiheadAttention(8, h, batch_first=True)
            for n, h in (("wide", 4), ("narrow", 2))
        },
    )
    ours = interpret.attention(model, torch.randn(3, 7, 8))
    assert ours.layer.values.tolist() == ["wide", "wide#2", "narrow"]
    assert ours.count(["sample", "head", "token"]).values.tolist() == [84, 84, 24]
    assert interpret.attention(model, torch.randn(3, 7, 8), layers="n*").shape == (1, 3, 2, 4)
    with pytest.raises(ValueError, match=r"none of.*narrow"):
        interpret.attention(model, torch.randn(3, 7, 8), layers="typo")


def test_compiled_and_exported_models():
    layer, x = nn.TransformerEncoderLayer(8, 2, batch_first=True).eval(), torch.randn(3, 7, 8)
    expected = interpret.attention(layer, x)
    compiled = torch.compile(layer, backend="eager", fullgraph=True)
    compiled(x)
    assert interpret.attention(compiled, x).identical(expected)
    assert_close(interpret.attention(torch.export.export(layer, (x,)).module(), x), expected.values)


def test_outputs_are_unchanged_and_nothing_is_left_after_an_error():
    outputs = []
    layers = {
        "stock": nystrom_attention.NystromAttention(8, 4, 2, 3),
        "plain": nn.TransformerEncoderLayer(8, 2),
    }
    model = Calls(
        lambda self, x, k: outputs.append(self.plain(self.stock(x))) or 1 / k, **layers
    ).eval()
    x = torch.randn(3, 7, 8)
    model(x, 1)
    with pytest.raises(ZeroDivisionError):
        interpret.attention(model, x, 0)
    assert_close(outputs[1], outputs[0], 1e-6)
    assert not any(
        m._forward_hooks or m._forward_pre_hooks or "forward" in vars(m) for m in model.modules()
    )
    assert not torch.overrides.has_torch_function((x,))


@pytest.mark.parametrize("masked", [False, True])
def test_stock_nystromformer(masked):
    model = nystrom_attention.Nystromformer(
        dim=8, depth=2, dim_head=4, heads=2, num_landmarks=3
    ).double()
    block = model.layers[0][0]
    block.fn.to_qkv.weight.data *= 4
    x, mask = torch.randn(3, 7, 8).double(), REAL if masked else None
    matrix = block.fn(block.norm(x), mask, return_attn=True)[1][..., 2:, 2:]
    ours = interpret.attention(model, x, mask=mask)
    assert_close(ours[0], relative(matrix, mask, mask), 1e-10)
    assert ours.approximate.all() and ours.layer[0] == "layers.0.0.fn"
    assert_close(
        ours.negative_share[0],
        (ours[0] < 0).sum(["sample", "token"]).values / ours[0, :, 0].count().item(),
    )


def test_nystrom_error_vanishes_when_every_token_is_a_landmark():
    x, distances = torch.randn(3, 8, 8).double(), []
    for landmarks in (2, 8):
        layer = nystrom_attention.NystromAttention(8, 8, 2, landmarks, pinv_iterations=30).double()
        layer.to_qkv.weight.data *= 3
        distances.append(interpret.approximation_error(layer, x).distance)
    assert distances[0].min() > 0.03 and distances[1].max() < 1e-6


@pytest.mark.parametrize(
    "kind", [geometric.GATConv, geometric.GATv2Conv, geometric.TransformerConv]
)
def test_graph_attention(kind):
    graphs = [Data(torch.randn(n, 3), torch.ones(n, n).triu(1).nonzero().T) for n in (4, 2)]
    layer, batch = kind(3, 5, heads=2, dropout=0.5), Batch.from_data_list(graphs)
    model = Calls(lambda self, batch: self.layer(batch.x, batch.edge_index).relu(), layer=layer)
    ours, matrices = interpret.attention(model, batch), interpret.attention_matrices(model, batch)
    for k, graph in enumerate(graphs):
        n = graph.num_nodes
        (source, target), alpha = layer.eval()(
            graph.x, graph.edge_index, return_attention_weights=True
        )[1]
        assert (source == target).any() == (kind is not geometric.TransformerConv)
        matrix = torch.zeros(1, 2, n, n)
        matrix[0, :, target, source] = alpha.T
        assert_close(ours[0, k, :, :n], relative(matrix)[0])
        assert_close(matrices[0, k, :, :n, :n], matrix[0])
    assert ours[0, 1, :, 2:].isnull().all()
    assert interpret.attention(layer, batch.x, batch.edge_index, value_weighted=True).shape == (
        1,
        1,
        2,
        6,
    )
    assert (interpret.head_ablation(model, batch).effect > 0).all()


def test_a_registered_kind():
    class Uniform(nn.Module):
        def forward(self, x):
            return x.mean(dim=1)

    interpret.register_attention(
        Uniform, lambda module, x: (module.forward(x), torch.ones(len(x), 1, 1, x.shape[1]))
    )
    assert_close(
        interpret.attention(nn.Sequential(Uniform()), torch.randn(3, 4, 8)),
        torch.full((1, 3, 1, 4), 0.25),
    )


def test_tokens_of_a_dataset_return_to_their_sensors(grid, showers):
    model, few = models.ShowerTransformer(grid).eval(), showers.isel(event=slice(5))
    ours = interpret.attention(model, few, batch_size=2)
    assert (ours[0, :, 0].notnull() == (few.status == 1).values).all()
    alone = interpret.attention(model, data.to_graph(few, 3))
    assert_close(ours[:, 3].dropna("token"), alone[:, 0].values)
    assert (ours.x == grid.x).all()


def test_rollout_equals_the_product_of_matrices():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, batch_first=True), 3)
    x = 3 * torch.randn(3, 7, 8)
    matrices = interpret.attention_matrices(encoder, x, src_key_padding_mask=~REAL).fillna(0)
    steps = (torch.tensor(matrices.mean("head").values) + torch.eye(7)) / 2
    expected = relative((steps[2] @ steps[1] @ steps[0])[:, None], REAL, REAL)[:, 0]
    assert_close(interpret.rollout(encoder, x, src_key_padding_mask=~REAL), expected)


@pytest.mark.parametrize("kind", ["torch", "nystrom"])
def test_ablation_equals_zeroed_output_weights(kind):
    x = torch.randn(3, 7, 8)
    if kind == "torch":
        model, name = (
            nn.TransformerEncoderLayer(8, 2, batch_first=True).eval(),
            "self_attn.out_proj.weight",
        )
    else:
        model, name = uhecr.nn.NystromAttention(8, 4, 2, 3), "to_out.0.weight"
    edited = copy.deepcopy(model)
    edited.get_parameter(name).data[:, 4:] = 0
    effect = interpret.head_ablation(model, x, metric=lambda y: y[:, 0, 0]).effect
    assert_close(effect[0, 1], (edited(x) - model(x))[:, 0, 0].mean())


def test_oversized_matrices_are_refused():
    query = torch.zeros(1, 1, math.isqrt(2**29) + 1, 1)
    with pytest.raises(ValueError, match="would take over"):
        interpret.attention_matrices(functional.scaled_dot_product_attention, query, query, query)
