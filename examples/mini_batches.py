"""python examples/mini_batches.py: an ordinary script that classifies small graphs, with two lines added."""

import torch
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GIN, global_mean_pool

import autotune_lib as at

torch.manual_seed(0)
place = "cuda" if torch.cuda.is_available() else "cpu"


def random_tree(is_star: bool) -> Data:
    """A star or a path, of 4 to 19 nodes."""
    children = torch.arange(1, int(torch.randint(4, 20, ())))
    edges = torch.stack([children, 0 * children if is_star else children - 1])
    return Data(torch.ones(len(children) + 1, 1), torch.cat([edges, edges.flip(0)], 1), y=torch.tensor([int(is_star)]))


loader = DataLoader([random_tree(number % 2 == 1) for number in range(160)], batch_size=16, shuffle=True)
model = GIN(1, 16, num_layers=2, out_channels=2, norm="batch_norm").to(place)
model = at.accelerate(model)  # the first line
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)


@at.graphed  # the second line
def step(batch: Data) -> torch.Tensor:
    optimizer.zero_grad()
    scores = global_mean_pool(model(batch.x, batch.edge_index), batch.batch)
    torch.nn.functional.cross_entropy(scores, batch.y).backward()
    optimizer.step()
    return (scores.argmax(dim=1) == batch.y).float().mean()


for _ in range(4):
    accuracy = torch.stack([step(batch.to(place)) for batch in loader]).mean().item()
print(f"training accuracy: {accuracy:.2f}", step.why_not or "the step is replayed as a CUDA graph", sep="\n")
