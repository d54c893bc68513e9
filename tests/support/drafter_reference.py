"""The drafter in float64, written from its description and sharing no code with the kernels."""

import numpy as np
import torch


def trellis_weights(words):
    """(K/16, N/16, 8·bits) words to (K, N) weights, bit by bit."""
    words = words.cpu().numpy().view(np.uint32)
    down, across, bits = *words.shape[:2], words.shape[2] // 8
    string = (words[..., None] >> np.arange(31, -1, -1, dtype=np.uint32) & 1).reshape(down, across, -1)
    weights = np.zeros((down, 16, across, 16))
    for t in range(256):
        state = string.take(range((t + 1) * bits - 16, (t + 1) * bits), axis=2, mode="wrap") @ 2 ** np.arange(16)[::-1]
        s = (state * 0x83DCD12D % 2**32).astype(np.uint32)[..., None].view(np.uint8).sum(-1)
        lane, i = divmod(t, 8)
        row, column = 2 * (lane % 4) + i % 2 + 8 * (i // 2 % 2), lane // 4 + 8 * (i // 4)
        weights[:, row, :, column] = ((1024 + s) * 0.00676727294921875 - 10.3828125).astype(np.float16)
    return torch.tensor(weights.reshape(16 * down, 16 * across))


def wide(tensor):
    return tensor.cpu().double()


def hadamard(x):
    matrix = torch.tensor([[(-1.0) ** (i & j).bit_count() for j in range(128)] for i in range(128)]).double()
    return (x.reshape(-1, 128) @ matrix).reshape(x.shape) / 128**0.5


def linear(x, layer, e=0):
    return torch.cat(
        [
            hadamard(hadamard(wide(x) * wide(before)) @ trellis_weights(words)) * wide(after)
            for words, before, after in zip(layer.weights[e], layer.before[e], layer.after[e], strict=True)
        ],
        -1,
    )


def expert(x, experts, e=0):
    gate, up = linear(x, experts.gate_up, e).chunk(2, -1)
    gate = gate.clamp(max=10)
    return linear(gate * gate.sigmoid() * up.clamp(-10, 10), experts.down, e)


def routed(x, experts, choice, shares):
    weights = [(wide(shares) * (choice.cpu() == e)).sum(1, keepdim=True) for e in range(len(experts.down.weights))]
    return sum(weight * expert(x, experts, e) for e, weight in enumerate(weights) if weight.any())


def rms_norm(x, gain):
    x = wide(x)
    return x / (x.square().mean(-1, keepdim=True) + 1e-6).sqrt() * wide(gain)


def grouped_matmul(x, weights):
    scales = torch.kron(wide(weights.scales), torch.ones(1, 32, 32))
    values = torch.cat(wide(weights.pairs.float()).unbind(3), 2)
    return torch.einsum("rgk,gnk->rgn", wide(x), values * scales)


def window_attention(q, block, buffer, ends, sinks):
    outputs = []
    for queries, fresh, past, end in zip(wide(q), wide(block), wide(buffer), ends.tolist(), strict=True):
        keys = torch.cat([past[[t % len(past) for t in range(max(0, end - len(past)), end)]], fresh])
        powers = (queries @ keys.T / q.shape[-1] ** 0.5).exp()
        outputs.append(powers @ keys / (powers.sum(-1) + wide(sinks).exp())[..., None])
    return torch.stack(outputs)


def stream_mixes(x, weight):
    numbers = rms_norm(x.flatten(1), torch.ones(1)) @ wide(weight).T
    square = numbers[:, 8:].reshape(-1, 4, 4).softmax(2)
    for _ in range(20):
        square = square / square.sum(2, keepdim=True)
        square = square / square.sum(1, keepdim=True)
    return numbers[:, :4].sigmoid(), 2 * numbers[:, 4:8].sigmoid(), square


def pick(logits, last, bias):
    steps, last = [], last.cpu().long()
    for scores in wide(logits).unbind(1):
        scores = scores + (wide(bias.codes)[last] @ wide(bias.keys).T).half()
        last, top = scores.argmax(1), scores.topk(2).values
        steps.append((last, scores.softmax(1).amax(1), top[:, 0] - top[:, 1]))
    return [torch.stack(part, 1) for part in zip(*steps, strict=True)]


def logits_of(model, requests):
    B, T, D = requests.embeddings.shape
    streams = wide(requests.embeddings).view(-1, 1, D).expand(-1, 4, -1)
    for stage, buffer in zip(model.stages, requests.buffers, strict=True):
        for wrapper in (stage.around_attention, stage.around_experts):
            gather, spread, matrix = stream_mixes(streams, wrapper.mixes)
            x = rms_norm(torch.einsum("ri,rid->rd", gather, streams), wrapper.gain)
            if wrapper is stage.around_attention:
                q = linear(rms_norm(linear(x, stage.wq_a), stage.query_gain), stage.wq_b)
                block = rms_norm(linear(x, stage.wkv), stage.key_gain).view(B, T, -1)
                mixed = window_attention(q.view(B, T, len(stage.sinks), -1), block, buffer, requests.ends, stage.sinks)
                groups = grouped_matmul(mixed.view(B * T, len(stage.wo_a.pairs), -1), stage.wo_a)
                y = linear(groups.flatten(1), stage.wo_b)
            else:
                scores, choice = (x @ wide(stage.router).T).sigmoid().topk(3)
                shares = 1.5 * scores / scores.sum(1, keepdim=True)
                y = expert(x, stage.shared) + routed(x, stage.routed, choice, shares)
            streams = torch.einsum("rij,rid->rjd", matrix, streams) + torch.einsum("rj,rd->rjd", spread, y)
    return linear(rms_norm(streams.mean(1), model.gain), model.head).view(B, T, -1)
