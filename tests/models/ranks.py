"""What each of two ranks does. Every layout must give the gradients of the stock model on both ranks' batches."""

import copy
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import tgc
from tests.models.pairs import assert_close, batch, gradients, stock_model


def loss_of(model, given):
    outputs = model(**given)
    return outputs.loss + outputs.logits.square().mean()


def run(rank, folder):
    store = dist.FileStore(f"{folder}/store", 2)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=timedelta(seconds=120))
    mesh = init_device_mesh("cpu", (2,))
    torch.manual_seed(0)
    stock, batches = stock_model("llama", "cpu"), [batch("plain", "cpu") for _ in range(2)]
    replicated, sharded, in_parts = (copy.deepcopy(stock) for _ in range(3))
    (sum(loss_of(stock, given) for given in batches) / 2).backward()

    tgc.patch(replicated)
    wrapped = DistributedDataParallel(replicated, find_unused_parameters=True)
    loss_of(wrapped, batches[rank]).backward()
    assert_close(gradients(replicated), gradients(stock))
    outputs = wrapped(**batches[rank])
    outputs.loss.backward()
    assert not outputs.logits.read.cache_info().currsize

    tgc.patch(sharded)
    for module in *sharded.model.layers, sharded:
        fully_shard(module, mesh=mesh)
    layer = in_parts.model.layers[0]
    parts = layer.post_attention_layernorm, layer.mlp.up_proj, layer.self_attn.k_proj, layer, in_parts.model.norm
    for module in *parts, in_parts.model.embed_tokens, in_parts.lm_head, in_parts:
        fully_shard(module, mesh=mesh)
    tgc.patch(in_parts)
    for model in sharded, in_parts:
        loss_of(model, batches[rank]).backward()
        assert_close({name: grad.full_tensor() for name, grad in gradients(model).items()}, gradients(stock))

    outputs = sharded(**batches[rank])
    sharded.reshard()
    with pytest.raises(RuntimeError, match="fuse_loss=False"):
        outputs.logits.sum()
    dist.destroy_process_group()
