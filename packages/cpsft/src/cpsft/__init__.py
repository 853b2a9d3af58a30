"""Packed, context-parallel fine-tuning of vision-language models."""

import os

import lazy_loader

# Huge pages for large tensors, which a CPU step otherwise spends a third of its time faulting in.
# torch reads this when it makes its first tensor.
if os.path.isdir("/sys/kernel/mm/transparent_hugepage"):  # noqa: PTH112
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
