# Generated stand-ins with the sizes and communities of Reddit and ogbn-products.
version: 1
matrices:
  - {generate: communities, title: reddit-like, nodes: 233000, edges: 135000000, fine: 500, coarse: 5700, in_fine: 0.12, in_coarse: 0.66, seed: 7}
  - {generate: communities, title: products-like, nodes: 2450000, edges: 139000000, fine: 200, coarse: 20000, in_fine: 0.45, in_coarse: 0.42, seed: 8}
