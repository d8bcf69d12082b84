"""python examples/gcn.py: an ordinary PyTorch Geometric training script, with one line added."""

import torch
from torch_geometric.datasets import KarateClub
from torch_geometric.nn import GCN

import autotune_lib as at

torch.manual_seed(0)
place = "cuda" if torch.cuda.is_available() else "cpu"
data = KarateClub()[0].to(place)

model = GCN(data.num_features, 64, num_layers=2, out_channels=4).to(place)
model = at.accelerate(model)  # the one line

optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
for _ in range(40):
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(data.x, data.edge_index), data.y).backward()
    optimizer.step()

accuracy = (model.eval()(data.x, data.edge_index).argmax(dim=1) == data.y).float().mean().item()
print(*at.layers(model), f"training accuracy: {accuracy:.2f}", sep="\n")
