"""What the modules that stand in for PyTorch's have in common."""

from typing import Any

import torch

from pumice.torch._private import quantization_choices


class StandIn(torch.nn.Module):
    """The first base of a module whose second is PyTorch's own."""

    def __setattr__(self, name: str, value: Any) -> None:
        """torch.ao.quantization picks modules by their exact type, and would pass over this one in
        silence. So where it would have picked PyTorch's module, this one becomes that."""
        first_base, *other_bases = type(self).__bases__
        if name == "qconfig" and first_base is StandIn and (choices := quantization_choices()):
            value = value or choices.get(other_bases[0])
            if value:
                self.__class__ = other_bases[0]
        torch.nn.Module.__setattr__(self, name, value)
