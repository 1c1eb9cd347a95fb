"""The rules for tensors on a simulated card: what may meet what, and what waits for the card."""

import weakref

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

HOST = torch.device("cpu")
HostGenerator = torch.Generator
CROSSING = {"copy_", "_foreach_copy_", "__set__", "_has_compatible_shallow_copy_type", "expand_as"}
WAITING = {"_local_scalar_dense", "nonzero", "bincount", "masked_select", "equal", "_unique2"}
WAITING |= {"unique_dim", "unique_consecutive", "linalg_cholesky_ex", "_linalg_svd"}


class CardGenerator(HostGenerator):
    """A generator that was made for a card."""


def names_a_card(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


def tensors_in(*values):
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += tensors_in(*value)
    return found


class Placements:
    """Which storages are on which card, and how many bytes that makes."""

    def __init__(self):
        self.cards, self.held, self.peak = weakref.WeakKeyDictionary(), 0, 0

    def card_of(self, tensor):
        with torch._C.DisableTorchFunction():
            return self.cards.get(tensor.untyped_storage()) if isinstance(tensor, Tensor) else None

    def put(self, values, card, limit):
        with torch._C.DisableTorchFunction():
            storages = [tensor.untyped_storage() for tensor in tensors_in(values)]
        for storage in storages:
            if storage not in self.cards:
                if self.held + (size := storage.nbytes()) > limit:
                    raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to take {size} bytes")
                self.cards[storage] = card
                self._count(size)
                weakref.finalize(storage, self._count, -size).atexit = False
        return values

    def _count(self, change):
        self.held += change
        self.peak = max(self.peak, self.held)


class Rules(TorchFunctionMode):
    """Stands between Python and torch, in one thread."""

    def __init__(self, driver):
        super().__init__()
        self.driver, self.card_of = driver, driver.placements.card_of

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        own = self.card_of(args[0]) if args else None
        if name == "__get__":
            return self._attribute(func, args[0], own)
        if name in ("to", "cpu", "cuda"):
            return self._move(name, args, kwargs, own)
        if name in ("numpy", "__array__") and own is not None:
            raise TypeError("can't convert cuda device type tensor to numpy")
        if name == "_parse_to":
            return func(*args, **kwargs)

        tensors, asked = tensors_in(*args, *kwargs.values()), kwargs.get("device")
        cards = {self.card_of(tensor) for tensor in tensors} - {None}
        if len(cards) > 1:
            raise RuntimeError(f"{name}: expected all tensors on one card, but found {cards}")
        card = min(cards, default=None) if asked is None else self.driver.number_of(asked)
        generator = kwargs.get("generator")
        if generator is not None and isinstance(generator, CardGenerator) != (card is not None):
            raise RuntimeError(f"{name}: the generator is on another device")
        if card is None:
            return func(*args, **kwargs)

        self._check_crossings(name, args, tensors, own)
        if asked is not None:
            kwargs["device"] = HOST
        with self.driver.launching(name, args):
            result = func(*args, **kwargs)
        writes_to_the_host = name == "copy_" and own is None
        return result if writes_to_the_host else self.driver.put(result, card)

    def _attribute(self, getter, tensor, card):
        field = getattr(getter.__self__, "__name__", "")
        if card is None:
            return getter(tensor)
        facts = {"device": torch.device("cuda", card), "is_cuda": True, "is_cpu": False}
        # A backward pass makes its gradients out of this mode's sight.
        return facts[field] if field in facts else self.driver.put(getter(tensor), card)

    def _check_crossings(self, name, args, tensors, own):
        is_indexing = name in ("__getitem__", "__setitem__") and own is not None
        if any(tensor.ndim and self.card_of(tensor) is None for tensor in tensors):
            if not (is_indexing or name in CROSSING or name == "as_tensor"):
                raise RuntimeError(f"{name}: expected all tensors on one device, but found cpu")
            self.driver.wait()
        index = args[1] if is_indexing else ()
        parts = index if isinstance(index, tuple) else (index,)
        if any(isinstance(p, list) or getattr(p, "dtype", None) == torch.bool for p in parts):
            self.driver.wait()
        if name == "tolist" or (name in ("tensor", "new_tensor", "as_tensor") and len(tensors) < 2):
            is_already_there = name == "as_tensor" and own is not None
            if not is_already_there:
                self.driver.wait()

    def _move(self, name, args, kwargs, source):
        places = [v for v in (*args[1:], *kwargs.values()) if isinstance(v, str | torch.device)]
        others = tensors_in(*args[1:])
        if name != "to":
            target = self.driver.number_of(name)
        elif places or others:
            target = self.driver.number_of(places[0]) if places else self.card_of(others[0])
        else:
            target = source
        args, kwargs = tree_map(lambda v: HOST if names_a_card(v) else v, (args, kwargs))
        result = Tensor.to(*args, **kwargs) if name == "to" else args[0]
        if target != source:
            self.driver.wait()
            result = result.clone()
        return result if target is None else self.driver.put(result, target)


class Kernels(TorchDispatchMode):
    """Sees what composite operations and backward passes do, and can note it down as a graph."""

    def __init__(self, driver, tape=None):
        super().__init__()
        self.driver, self.tape = driver, tape

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        launched, name = self.driver.launched, operation._opname
        if name in WAITING and launched not in (None, "one_hot"):  # which checks only on a CPU
            self.driver.wait()
        if name == "bmm" and args[0].shape[-1] == 1:
            self.driver.outer_products += 1
        result = operation(*args, **kwargs or {})
        if self.tape is not None and not operation.is_view and operation.namespace == "aten":
            self.tape.append((operation, args, kwargs or {}, result))
        return result


@torch.no_grad()
def replay(tape):
    """Like a CUDA graph, it repeats the same operations on the same memory, and no Python."""
    with torch._C.DisableTorchFunction():
        for operation, args, kwargs, recorded in tape:
            results = tree_leaves(operation(*args, **kwargs))
            for old, new in zip(tree_leaves(recorded), results, strict=True):
                if isinstance(old, Tensor) and old.data_ptr() != new.data_ptr():
                    old.data.copy_(new)
