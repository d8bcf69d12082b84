"""python examples/graph_transformer.py: a PyTorch Geometric model of your own, with edge features and dropout."""

import torch
from torch_geometric.datasets import FakeDataset
from torch_geometric.nn import TransformerConv

import autotune_lib as at


class Transformer(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = TransformerConv(32, 8, heads=4, dropout=0.1, edge_dim=3)
        self.second = TransformerConv(32, 4, edge_dim=3)

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor, edge_attr: torch.Tensor) -> torch.Tensor:
        return self.second(self.first(x, edge_index, edge_attr).relu(), edge_index, edge_attr)


torch.manual_seed(0)
place = "cuda" if torch.cuda.is_available() else "cpu"
data = FakeDataset(avg_num_nodes=500, num_channels=32, edge_dim=3, num_classes=4)[0].to(place)

model = at.accelerate(Transformer().to(place))  # the one line

optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
for _ in range(40):
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(data.x, data.edge_index, data.edge_attr), data.y).backward()
    optimizer.step()

accuracy = (model.eval()(data.x, data.edge_index, data.edge_attr).argmax(dim=1) == data.y).float().mean().item()
print(*at.layers(model), f"training accuracy: {accuracy:.2f}", sep="\n")
