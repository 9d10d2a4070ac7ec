"""A device that is not the CPU, to test the GPU path without a GPU.

Its tensors wrap CPU ones. As on CUDA, an operation that mixes them with the host's fails, and ``WAITS`` counts each
time that the host would wait for the device. Its graphs replay the operations that they captured, and nothing else.
Importing this changes torch for good, so do it in a process of its own.
"""

import contextlib
import functools
import warnings
from collections import Counter
from types import SimpleNamespace

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

from recbole_coupledcf.runtime import devices

WAITS = Counter()
GENERATOR = torch.Generator()
UPLOADED = set()  # the sizes of tensors
_COPIES = {"copy_", "_to_copy"}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_READ_BACK = {"_local_scalar_dense", "nonzero", "masked_select", "_unique2", "unique_dim", "equal", "bincount"}
_UPDATES_STATISTICS = {"native_batch_norm"}  # though its schema does not say so


def tree_leaves(tree):
    """Like torch's, and several times as fast."""
    if isinstance(tree, list | tuple | dict):
        return [leaf for part in (tree.values() if isinstance(tree, dict) else tree) for leaf in tree_leaves(part)]
    return [tree]


def tree_map(function, tree):
    if isinstance(tree, dict):
        return {key: tree_map(function, part) for key, part in tree.items()}
    if isinstance(tree, list | tuple):
        return type(tree)([tree_map(function, part) for part in tree])
    return function(tree)


class Graph:
    """Like CUDA's: a capture computes nothing, and a wait spoils it, so that it fails again when it ends."""

    capturing = None

    def capture_begin(self, pool, capture_error_mode):
        assert BACKEND.on_own_stream, "the default stream cannot be captured"
        self.operations, self.overwritten, self.spoiled = [], [], False
        self.generator = GENERATOR.get_state()
        Graph.capturing = self

    def keep_what_changes(self, func, args, kwargs):
        named = dict(zip((argument.name for argument in func._schema.arguments), args, strict=False)) | kwargs
        for argument in func._schema.arguments:
            statistics = func.overloadpacket.__name__ in _UPDATES_STATISTICS and argument.name.startswith("running")
            if statistics or (argument.alias_info and argument.alias_info.is_write):
                written = [leaf for leaf in tree_leaves(named.get(argument.name)) if isinstance(leaf, torch.Tensor)]
                self.overwritten += [(tensor, tensor.clone()) for tensor in written]

    def capture_end(self):
        Graph.capturing = None
        GENERATOR.set_state(self.generator)
        with _disable_current_modes(), torch.no_grad():
            for tensor, before in reversed(self.overwritten):
                tensor.data.copy_(before.view_as(tensor))
        if self.spoiled:
            BACKEND.generator_is_stuck = True
            raise RuntimeError("CUDA error: operation failed due to a previous error during capture")

    def replay(self):
        with _disable_current_modes(), torch.no_grad():
            for func, args, kwargs, result in self.operations:
                again = _compute(func, args, kwargs)
                for kept, new in zip(tree_leaves(result), tree_leaves(again), strict=True):
                    if isinstance(kept, torch.Tensor) and kept.data_ptr() != new.data_ptr():
                        kept.data.copy_(new)


def _wait(name):
    if Graph.capturing:
        Graph.capturing.spoiled = True
        raise RuntimeError("CUDA error: operation not permitted when stream is capturing")
    WAITS[name] += 1
    if BACKEND.sync_debug_mode == "warn":
        warnings.warn("called a synchronizing CUDA operation", stacklevel=1)


class Stream:
    def __init__(self, device=None):
        pass

    def wait_stream(self, other):
        pass


class Backend(_DummyBackendModule):
    free = 1 << 30
    sync_debug_mode = 0
    on_own_stream = generator_is_stuck = False
    CUDAGraph = Graph
    Stream = current_stream = Stream

    @property
    def default_generators(self):
        def set_state(state):
            self.generator_is_stuck = False

        return [SimpleNamespace(clone_state=object, graphsafe_set_state=set_state)]

    @contextlib.contextmanager
    def stream(self, stream):
        self.on_own_stream = True
        try:
            yield
        finally:
            self.on_own_stream = False

    def get_sync_debug_mode(self):
        return self.sync_debug_mode

    def set_sync_debug_mode(self, mode):
        self.sync_debug_mode = mode

    def synchronize(self, device):
        _wait("synchronize")

    def graph_pool_handle(self):
        return 0, 1

    def empty_cache(self):
        pass

    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]

    def mem_get_info(self, device):
        return self.free, 1 << 30

    def device(self, device):
        return contextlib.nullcontext()

    def get_rng_state(self, device=None):
        return GENERATOR.get_state()

    def set_rng_state(self, state, device=None):
        GENERATOR.set_state(state)

    def manual_seed_all(self, seed):
        GENERATOR.manual_seed(seed)


BACKEND = Backend()
_setup_privateuseone_for_python_backend("pretend", BACKEND)
DEVICE = torch.device("pretend", 0)
devices.GPU = "pretend"
_AUTOCAST = torch.library.Library("_", "IMPL")  # which casts nothing here
_AUTOCAST.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, inner):
        strides = {} if inner.is_sparse else {"strides": inner.stride(), "storage_offset": inner.storage_offset()}
        tensor = torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype, device=DEVICE, **strides)
        tensor.inner = inner
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        return _dispatch(func, args, kwargs or {})

    def __repr__(self):
        return f"Remote({self.inner})"

    def __deepcopy__(self, memo):
        return self.detach().clone().requires_grad_(self.requires_grad)

    def tolist(self):
        return self.cpu().tolist()

    @property
    def layout(self):
        return self.inner.layout

    def data_ptr(self):
        return self.inner.data_ptr()

    @property
    def data(self):
        return self.detach()

    @data.setter
    def data(self, value):
        self.inner = value.inner


def _gru_cell(inputs, hidden, state, input_bias=None, hidden_bias=None):
    """Off the CPU, torch picks a fused kernel that only CUDA has."""
    (r, z, n), (hr, hz, hn) = (
        (x if b is None else x + b).chunk(3, 1) for x, b in ((inputs, input_bias), (hidden, hidden_bias))
    )
    r, z = (r + hr).sigmoid(), (z + hz).sigmoid()
    n = (n + r * hn).tanh()
    return n + z * (state - n), torch.cat([r, z, n, state, hn], 1)


def _gru_cell_backward(grad, workspace, has_bias):
    r, z, n, state, hn = workspace.chunk(5, 1)
    of_n, of_z = grad * (1 - z) * (1 - n * n), grad * (state - n) * z * (1 - z)
    gates = [torch.cat([of_n * hn * r * (1 - r), of_z, last], 1) for last in (of_n, of_n * r)]
    return *gates, grad * z, *(each.sum(0) if has_bias else None for each in gates)


_CUDA_ONLY = {"_thnn_fused_gru_cell": _gru_cell, "_thnn_fused_gru_cell_backward": _gru_cell_backward}


@functools.cache
def _is_random(func):
    return torch.Tag.nondeterministic_seeded in func.tags


def _compute(func, args, kwargs):
    """On the wrapped tensors. The device has a random generator of its own."""
    if not _is_random(func):
        return _CUDA_ONLY.get(func.overloadpacket.__name__, func)(*args, **kwargs)
    assert not BACKEND.generator_is_stuck, "Offset increment outside graph capture encountered unexpectedly"
    hosts = torch.get_rng_state()
    torch.set_rng_state(GENERATOR.get_state())
    try:
        return func(*args, **kwargs)
    finally:
        GENERATOR.set_state(torch.get_rng_state())
        torch.set_rng_state(hosts)


def _dispatch(func, args, kwargs):
    name, target = func.overloadpacket.__name__, kwargs.get("device")
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    remote = [tensor for tensor in tensors if isinstance(tensor, Remote)]
    arrives = bool(remote) if target is None else torch.device(target).type == "pretend"
    if not remote and not arrives:
        return func(*args, **kwargs)
    on_host = [tensor for tensor in tensors if not isinstance(tensor, Remote) and tensor.dim()]
    if on_host and remote and name not in (*_COPIES, "_pack_padded_sequence"):
        indices = tree_leaves(args[1]) if name in _INDEXING and isinstance(args[0], Remote) else []
        if not all(any(tensor is index for index in indices) for tensor in on_host):
            raise RuntimeError(f"Expected all tensors to be on the same device in {func}")
    by_mask = name == "index" and any(getattr(index, "dtype", None) == torch.bool for index in args[1])
    ragged = name == "repeat_interleave" and kwargs.get("output_size") is None
    pinned = name == "_to_copy" and kwargs.get("non_blocking") and getattr(args[0], "pinned", False)
    from_host = on_host or (name == "_to_copy" and not remote)
    UPLOADED.update(tensor.numel() for tensor in on_host)
    if (from_host and not pinned) or by_mask or ragged or name in _READ_BACK or (name in _COPIES and not arrives):
        _wait(name)

    originals = {id(tensor.inner if isinstance(tensor, Remote) else tensor): tensor for tensor in tensors}
    args, kwargs = tree_map(lambda leaf: leaf.inner if isinstance(leaf, Remote) else leaf, (args, kwargs))
    if name.endswith("mm"):  # a wrapper is always strided, so autograd picks products that sparse tensors lack
        args = [arg.to_dense() for arg in args]
    kwargs = kwargs | ({} if target is None else {"device": torch.device("cpu")})
    if graph := Graph.capturing:
        graph.keep_what_changes(func, args, kwargs)
    result = _compute(func, args, kwargs)
    if graph and torch.Tag.inplace_view not in func.tags:  # a kernel keeps the shapes that it was launched with
        frozen = tree_map(
            lambda leaf: leaf.detach() if isinstance(leaf, torch.Tensor) else leaf, (args, kwargs, result)
        )
        graph.operations.append((func, *frozen))

    def wrap(leaf):
        if isinstance(leaf, torch.Tensor) and func._schema.is_mutable and id(leaf) in originals:
            return originals[id(leaf)]
        return Remote(leaf) if isinstance(leaf, torch.Tensor) and arrives else leaf

    if name == "_pack_padded_sequence":  # its lengths stay on the host
        return wrap(result[0]), result[1]
    return tree_map(wrap, result)


class _Operations(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return _dispatch(func, args, kwargs or {})


class _Constructors(TorchFunctionMode):
    """These build their tensor below the dispatcher."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func is torch.Tensor.pin_memory:
            pinned = args[0].clone()
            pinned.pinned = True
            return pinned
        if func is F.binary_cross_entropy and torch.is_autocast_enabled("pretend"):
            raise RuntimeError("binary_cross_entropy and BCELoss are unsafe to autocast")
        if func is torch.Tensor.new_tensor and isinstance(args[0], Remote):
            return torch.tensor(args[1], dtype=args[0].dtype).to(DEVICE)
        if func in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and isinstance(args[1], tuple):
            index = tuple(torch.tensor(part) if isinstance(part, list | tuple) else part for part in args[1])
            return func(args[0], index, *args[2:])
        if func is torch.conj:  # a wrapper would lose the lazy form's flag
            return torch.conj_physical(*args)
        if func is torch.gru and args[-1] is True and isinstance(args[2], list):  # a wrapper cannot transpose in place
            output, state = func(args[0].transpose(0, 1), *args[1:-1], False)
            return output.transpose(0, 1), state
        if func in (torch.tensor, torch.as_tensor) and str(kwargs.get("device")).startswith("pretend"):
            return func(*args, **kwargs | {"device": None}).to(DEVICE)
        return func(*args, **kwargs)


@contextlib.contextmanager
def active():
    with _Constructors(), _Operations():
        yield
