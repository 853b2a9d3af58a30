"""Peak memory of real code at full size, on the meta device, where tensors have shapes and no values.

with MemoryMeter() as meter:
    for parameter in model.parameters():
        meter.hold(parameter)
    model(inputs).backward()
print(meter.peak)
"""

import weakref

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten


class MemoryMeter(TorchDispatchMode):
    """Counts the bytes of every storage off the CPU, from the operator that makes it until it is freed.

    `live` and `peak` leave out the allocator's overhead, and all kernels' workspaces but flash attention's.
    A copy to the CPU, which meta tensors refuse, leaves its target unwritten.
    """

    def __init__(self):
        super().__init__()
        self.live = self.peak = 0
        self._sizes = {}

    def hold(self, tensor):
        """Count a tensor that was made before the meter began, such as a weight."""
        if tensor.device.type == "cpu":
            return
        storage = tensor.untyped_storage()
        if id(storage) not in self._sizes:  # torch keeps one Python object for each storage
            self._sizes[id(storage)] = storage.nbytes()
            self.live += storage.nbytes()
            self.peak = max(self.peak, self.live)
            weakref.finalize(storage, self._release, id(storage))

    def _release(self, key):
        self.live -= self._sizes.pop(key)

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if operator is aten.copy_.default and args[0].is_cpu and args[1].is_meta:
            return args[0]
        if operator is aten._to_copy.default and args[0].is_meta and str(kwargs.get("device")) == "cpu":
            return torch.empty(args[0].shape, dtype=kwargs.get("dtype") or args[0].dtype, device="cpu")
        result = operator(*args, **kwargs)
        for leaf in tree_leaves(result):
            if isinstance(leaf, torch.Tensor):
                self.hold(leaf)
        if operator is aten._flash_attention_backward.default:
            self.peak = max(self.peak, self.live + _flash_workspace(*args[1:3]))
        return result


def _flash_workspace(query, key):
    """The query gradient in fp32, and the key and value gradients of every query head before their sum."""
    group = query.shape[-2] // key.shape[-2]
    return 4 * query.numel() + (2 * group * key.nbytes if group > 1 else 0)
