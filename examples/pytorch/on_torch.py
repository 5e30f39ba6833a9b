"""Call the selected kernel on PyTorch's tensors, and replay it from a CUDA graph."""

import torch

import muster

linear = muster.Selection("selection.json")
layer = torch.nn.Linear(256, 512, device="cuda").requires_grad_(False)

for m in (16, 1000):  # The second was never timed, so it takes the nearest entry.
    x, out = torch.randn(m, 256, device="cuda"), torch.empty(m, 512, device="cuda")
    linear(x, layer.weight.T, layer.bias, out=out)
    torch.testing.assert_close(out, layer(x).relu(), rtol=1e-4, atol=1e-4)
    print(f"m = {m}: {linear.which(x, layer.weight.T, layer.bias, out=out).name} agrees with PyTorch")

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    linear(x, layer.weight.T, layer.bias, out=out)
x.normal_()
graph.replay()
torch.testing.assert_close(out, layer(x).relu(), rtol=1e-4, atol=1e-4)
print("The graph's replay agrees with PyTorch")
