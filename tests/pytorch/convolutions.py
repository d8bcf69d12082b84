"""PyG's convolutions that have no kernels of their own and need none of its extensions, with their arguments."""

from tests.pytorch.cases import torch
from tests.pytorch.layers import nn

WIDTH = W = 24


def mlp(inputs=W, outputs=W):
    return torch.nn.Sequential(torch.nn.Linear(inputs, W), torch.nn.SiLU(), torch.nn.Linear(W, outputs))


def pna(**settings):
    kinds, scalers = ["mean", "min", "max", "std"], ["identity", "amplification", "attenuation"]
    return nn.PNAConv(W, W, kinds, scalers, torch.tensor([1, 3, 2, 1]), **settings)


# name -> the layer, and its arguments. `g` is the graph, `w` has a number for each edge, `e` a row, and `t` a type.
# `p` has a place for each node, `n` a type, and `k` a row.
WITHOUT_EDGE_TENSORS = {
    "AGNNConv": (nn.AGNNConv, "xg"),
    "AntiSymmetricConv": (lambda: nn.AntiSymmetricConv(W, nn.LEConv(W, W)), "xg"),
    "ARMAConv": (lambda: nn.ARMAConv(W, W, 2, 2), "xgw"),
    "CGConv": (lambda: nn.CGConv(W), "xg"),
    "ChebConv": (lambda: nn.ChebConv(W, W, 3), "xg"),
    "ClusterGCNConv": (lambda: nn.ClusterGCNConv(W, W, 0.5), "xg"),
    "DirGNNConv": (lambda: nn.DirGNNConv(nn.MFConv(W, W, 3)), "xg"),
    "EGConv": (lambda: nn.EGConv(W, 2 * W, ["symnorm", "max", "std"], 4, 2), "xg"),
    "FAConv": (lambda: nn.FAConv(W), "xkg"),
    "FeaStConv": (lambda: nn.FeaStConv(W, W, 2), "xg"),
    "FiLMConv": (lambda: nn.FiLMConv(W, W), "xg"),
    "GatedGraphConv": (lambda: nn.GatedGraphConv(W, 2), "xgw"),
    "GCN2Conv": (lambda: nn.GCN2Conv(W, 0.1), "xkg"),
    "GENConv": (lambda: nn.GENConv(W, W, learn_t=True), "xge"),
    "GeneralConv": (lambda: nn.GeneralConv(W, W, attention=True, heads=2), "xg"),
    "GMMConv": (lambda: nn.GMMConv(W, W, 1, 2), "xgu"),
    "GPSConv": (lambda: nn.GPSConv(W, nn.ResGatedGraphConv(W, W)), "xg"),
    "HypergraphConv": (lambda: nn.HypergraphConv(W, W), "xg"),
    "LEConv": (lambda: nn.LEConv(W, W), "xgw"),
    "MFConv": (lambda: nn.MFConv(W, W, 3), "xg"),
    "MixHopConv": (lambda: nn.MixHopConv(W, W), "xg"),
    "PDNConv": (lambda: nn.PDNConv(W, W, W, 2), "xge"),
    "PNAConv": (pna, "xg"),
    "ResGatedGraphConv": (lambda: nn.ResGatedGraphConv(W, W), "xg"),
    "SignedConv": (lambda: nn.SignedConv(W, W, True), "xgg"),
    "SimpleConv": (lambda: nn.SimpleConv("mean", "cat"), "xgw"),
    "SSGConv": (lambda: nn.SSGConv(W, W, 0.1, 2), "xg"),
    "SuperGATConv": (lambda: nn.SuperGATConv(W, W, 2).eval(), "xg"),
    "TAGConv": (lambda: nn.TAGConv(W, W, 2), "xg"),
    "WLConvContinuous": (nn.WLConvContinuous, "xgw"),
    "SAGEConv, several": (lambda: nn.SAGEConv(W, W, ["mean", "max", "var"]), "xg"),
    "GATConv, mean": (lambda: nn.GATConv(W, W, 2, aggr="mean"), "xg"),
    "GCNConv, reversed": (lambda: nn.GCNConv(W, W, flow="target_to_source"), "xg"),
}
WITH_EDGE_TENSORS = {
    "CGConv, edges": (lambda: nn.CGConv(W, W, batch_norm=True), "xge"),
    "DNAConv": (lambda: nn.DNAConv(W, 2, 2), "Xg"),
    "EdgeConv": (lambda: nn.EdgeConv(torch.nn.Sequential(torch.nn.Linear(2 * W, W), torch.nn.ReLU())), "xg"),
    "EdgeConv, deep": (lambda: nn.EdgeConv(mlp(2 * W)), "xg"),
    "FastRGCNConv": (lambda: nn.FastRGCNConv(W, W, 3), "xgt"),
    "GENConv, power mean": (lambda: nn.GENConv(W, W, "powermean", learn_p=True, msg_norm=True), "xg"),
    "HEATConv": (lambda: nn.HEATConv(W, W, 2, 3, 4, W, 4, 2), "xgnte"),
    "NNConv": (lambda: nn.NNConv(W, W, mlp(W, W * W)), "xge"),
    "PNAConv, towers": (lambda: pna(edge_dim=W, towers=2, pre_layers=2), "xge"),
    "PointNetConv": (lambda: nn.PointNetConv(torch.nn.Linear(W + 3, W)), "xpg"),
    "PointGNNConv": (lambda: nn.PointGNNConv(mlp(W, 3), torch.nn.Linear(W + 3, W), mlp()), "xpg"),
    "PointTransformerConv": (lambda: nn.PointTransformerConv(W, W), "xpg"),
    "PPFConv": (lambda: nn.PPFConv(mlp(W + 4)), "xppg"),
    "RGATConv": (lambda: nn.RGATConv(W, W, 3), "xgt"),
    "SAGEConv, median": (lambda: nn.SAGEConv(W, W, "median"), "xg"),
}
