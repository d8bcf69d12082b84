version: 1
name: gine
operation: gine
source: gine.cu
extends: extremes_backward

arguments: [width, task_blocks, hub_blocks, tasks, hubs, columns, order, tickets, partials]
