"""Each rank gives its number plus one, and every rank gets the sum."""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
total = torch.tensor([rank + 1])
dist.all_reduce(total)
print(f"rank {rank} of {size}: the sum is {total.item()}")
dist.destroy_process_group()
