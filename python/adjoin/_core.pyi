"""The extension. It is private: it takes dtypes and devices by name, and checks little."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, TypeAlias, final

from adjoin._tensor import Array
from adjoin._trace import Trace

version: str
current_trace: ContextVar[Trace | None]

# Arrays

class Storage:
    def __buffer__(self, flags: int, /) -> memoryview: ...

def configure(array_type: type, read_foreign: Callable[[Any], Array], /) -> None: ...
def view(tensor: object, /) -> Array: ...
def with_weak(array: Array, weak: bool, /) -> Array: ...
def is_weak(array: object, /) -> bool: ...
def is_borrowed(array: Array, /) -> bool: ...
def is_donated(array: Array, /) -> bool: ...
def shape(array: Array, /) -> list[int]: ...
def dtype(array: Array, /) -> str: ...
def device(array: Array, /) -> str: ...
def bitcast(array: Array, dtype: str, /) -> Array: ...
def filled(shape: Sequence[int], value: complex, dtype: str, /) -> Array: ...
def require_fit(integers: Array, dtype: str, /) -> None: ...
def host_copy(array: Array, /) -> Array: ...
def same_bits(a: Array, b: Array, /) -> bool: ...
def device_put(array: Array, device: str, /) -> Array: ...
def from_capsule(capsule: object, writable: bool, /) -> Array: ...
def to_capsule(array: Array, versioned: bool, copied: bool, /) -> Any: ...
def dlpack_device(array: Array, /) -> tuple[int, int]: ...

# Graphs

@final
class Value:
    @property
    def shape(self) -> list[int]: ...
    @property
    def dtype(self) -> str: ...
    @property
    def name(self) -> str: ...
    def graph(self) -> Graph: ...

@final
class Graph:
    def __init__(self, name: str, /) -> None: ...
    @property
    def name(self) -> str: ...
    def input(self, name: str, shape: Sequence[int], dtype: str, /) -> Value: ...
    def param(self, name: str, shape: Sequence[int], dtype: str, /) -> Value: ...
    def constant(self, array: Array, /) -> Value: ...
    def set_outputs(self, outputs: Sequence[Value], /) -> None: ...
    def set_source(self, source: str, /) -> None: ...
    def subgraph(self, name: str, /) -> Graph: ...
    def call(self, callee: Graph, arguments: Sequence[Value], /) -> list[Value]: ...
    def inputs(self) -> list[Value]: ...
    def params(self) -> list[Value]: ...
    def outputs(self) -> list[Value]: ...
    def nodes(self) -> list[tuple[str, list[Value], list[Value], str]]: ...
    def text(self) -> str: ...
    def verify(self) -> None: ...

Transform: TypeAlias = Callable[[Graph, Sequence[Value | str]], Graph]

jvp: Transform
grad: Transform
grad_with_loss: Transform
hvp: Transform

# Transforms of functions from a list of values to a list of values

Flat: TypeAlias = Callable[[list[Value]], list[Value]]
_Axes: TypeAlias = Sequence[int | None]
_Linearize: TypeAlias = Callable[[Flat, list[Value], int], tuple[list[Value], list[Value], Graph]]
_Jacobians: TypeAlias = Callable[[Flat, list[Value], int], list[Value]]

linearize: _Linearize
vjp: _Linearize
jacfwd: _Jacobians
jacrev: _Jacobians

def vmap_graph(graph: Graph, inputs: Sequence[Value | str], size: int, /) -> Graph: ...
def vmap(function: Flat, in_axes: _Axes, out_axes: _Axes, size: int, /) -> Flat: ...
def checkpoint(function: Flat, /) -> Flat: ...
def pin_value(value: Value, /) -> Value: ...
def pin_function(function: Flat, /) -> Flat: ...
def custom_jvp(function: Flat, rule: Flat, /) -> Flat: ...
def custom_vjp(function: Flat, forward: Flat, backward: Flat, /) -> Flat: ...
def promote(a: str, b: str, /) -> str: ...

# Operations

_Unary: TypeAlias = Callable[[Value], Value]
_Binary: TypeAlias = Callable[[Value | float, Value | float], Value]
_WithIntegers: TypeAlias = Callable[[Value, Sequence[int]], Value]
_Reduction: TypeAlias = Callable[[Value, Sequence[int] | None, bool], Value]

negative: _Unary
abs: _Unary
sign: _Unary
square: _Unary
reciprocal: _Unary
sqrt: _Unary
rsqrt: _Unary
exp: _Unary
expm1: _Unary
log: _Unary
log1p: _Unary
sin: _Unary
cos: _Unary
tanh: _Unary
erf: _Unary
floor: _Unary
ceil: _Unary
round: _Unary
isnan: _Unary
isinf: _Unary
isfinite: _Unary
logical_not: _Unary
stop_gradient: _Unary
matrix_transpose: _Unary
relu: _Unary
sigmoid: _Unary
silu: _Unary
softplus: _Unary

add: _Binary
subtract: _Binary
multiply: _Binary
divide: _Binary
floor_divide: _Binary
remainder: _Binary
pow: _Binary
maximum: _Binary
minimum: _Binary
equal: _Binary
not_equal: _Binary
less: _Binary
less_equal: _Binary
greater: _Binary
greater_equal: _Binary
logical_and: _Binary
logical_or: _Binary

reshape: _WithIntegers
broadcast_to: _WithIntegers
permute_dims: _WithIntegers
squeeze: _WithIntegers
flip: _WithIntegers

sum: _Reduction
mean: _Reduction
max: _Reduction
min: _Reduction

def where(condition: Value, a: Value | float, b: Value | float, /) -> Value: ...
def astype(x: Value, dtype: str, /) -> Value: ...
def full(graph: Graph, shape: Sequence[int], value: complex, dtype: str, /) -> Value: ...
def arange(graph: Graph, count: int, dtype: str, /) -> Value: ...
def expand_dims(x: Value, axis: int, /) -> Value: ...
def concat(values: Sequence[Value], axis: int, /) -> Value: ...
def stack(values: Sequence[Value], axis: int, /) -> Value: ...
def slice(x: Value, bounds: tuple[tuple[int | None, int | None, int], ...], /) -> Value: ...
def pad(x: Value, value: Value, widths: Sequence[tuple[int, int]], /) -> Value: ...
def take(indices: Value, x: Value, axis: int, mode: str, /) -> Value: ...
def matmul(a: Value, b: Value, /) -> Value: ...
def gelu(x: Value, approximate: bool, /) -> Value: ...
def softmax(x: Value, axis: int, /) -> Value: ...
def log_softmax(x: Value, axis: int, /) -> Value: ...
def logsumexp(x: Value, axis: int, keepdims: bool, /) -> Value: ...
def layer_norm(x: Value, scale: Value | None, bias: Value | None, eps: float, /) -> Value: ...
def rms_norm(x: Value, scale: Value | None, eps: float, /) -> Value: ...
def attention(
    mask: Value | None,
    q: Value,
    k: Value,
    v: Value,
    bias: Value | None,
    causal: bool,
    window: int | None,
    scale: float | None,
    /,
) -> Value: ...
def barrier(values: Sequence[Value], /) -> list[Value]: ...
def callback(function: Callable[[list[Array]], None], values: Sequence[Value], /) -> None: ...

# Layers, random numbers and optimisers

_Build: TypeAlias = Callable[..., Value]

avg_pool: _Build
conv: _Build
conv_transpose: _Build
cross_entropy: _Build
dropout: _Build
group_norm: _Build
grouped_matmul: _Build
max_pool: _Build
rope: _Build
selective_scan: Callable[..., list[Value]]
causal_conv: Callable[..., list[Value]]
gated_delta_rule: Callable[..., list[Value]]
mamba_block: Callable[..., list[Value]]

random_bernoulli: _Build
random_bits: _Build
random_categorical: _Build
random_fold_in: _Build
random_key: _Build
random_normal: _Build
random_permutation: _Build
random_randint: _Build
random_split: _Build
random_uniform: _Build

@final
class LossScale:
    def init(self, params: Sequence[Value], /) -> list[Value]: ...
    def update(
        self, gradients: Sequence[Value], state: Sequence[Value], /
    ) -> tuple[list[Value], list[Value]]: ...

def loss_scale(initial_scale: float, factor: float, growth_interval: int, /) -> LossScale: ...

@final
class Optimizer:
    def init(self, params: Sequence[Value], /) -> list[Value]: ...
    def update(
        self, gradients: Sequence[Value], state: Sequence[Value], params: Sequence[Value], /
    ) -> tuple[list[Value], list[Value]]: ...

@final
class Schedule:
    def __call__(self, count: Value, /) -> Value: ...

adam: Callable[..., Optimizer]
adamw: Callable[..., Optimizer]
clip_by_global_norm: Callable[[float], Optimizer]
clip_gradients: Callable[[float], Optimizer]
lion: Callable[..., Optimizer]
muon: Callable[..., Optimizer]
sgd: Callable[..., Optimizer]

cosine_decay_schedule: Callable[[float, int, float], Schedule]
exponential_decay: Callable[[float, int, float], Schedule]
linear_schedule: Callable[[float, float, int], Schedule]
warmup_cosine_decay_schedule: Callable[[float, float, int, int, float], Schedule]

def apply_updates(params: Sequence[Value], updates: Sequence[Value], /) -> list[Value]: ...
def global_norm(values: Sequence[Value], /) -> Value: ...

# Whole arrays, and the rarer elementwise operations

positive: _Unary
trunc: _Unary
signbit: _Unary
real: _Unary
imag: _Unary
conj: _Unary
angle: _Unary
tan: _Unary
asin: _Unary
acos: _Unary
atan: _Unary
sinh: _Unary
cosh: _Unary
asinh: _Unary
acosh: _Unary
atanh: _Unary
log2: _Unary
log10: _Unary
bitwise_invert: _Unary

atan2: _Binary
make_complex: _Binary
fft: Callable[..., Value]
ifft: Callable[..., Value]
rfft: Callable[..., Value]
irfft: Callable[..., Value]
hfft: Callable[..., Value]
ihfft: Callable[..., Value]
fftn: Callable[..., Value]
ifftn: Callable[..., Value]
rfftn: Callable[..., Value]
irfftn: Callable[..., Value]
fftfreq: Callable[..., Value]
rfftfreq: Callable[..., Value]
fftshift: Callable[..., Value]
ifftshift: Callable[..., Value]
stft: Callable[..., Value]
stft_hann: Callable[..., Value]
hypot: _Binary
logaddexp: _Binary
copysign: _Binary
nextafter: _Binary
logical_xor: _Binary
bitwise_and: _Binary
bitwise_or: _Binary
bitwise_xor: _Binary
bitwise_left_shift: _Binary
bitwise_right_shift: _Binary

prod: _Reduction
any: _Reduction
all: _Reduction
count_nonzero: _Reduction
argmax: _Reduction
argmin: _Reduction

_Values: TypeAlias = Sequence[Value]
_Bounds: TypeAlias = tuple[tuple[int | None, int | None, int], ...]

var: Callable[[Value, Sequence[int] | None, bool, float], Value]
std: Callable[[Value, Sequence[int] | None, bool, float], Value]
cumulative_sum: Callable[[Value, int, bool], Value]
cumulative_prod: Callable[[Value, int, bool], Value]
sort: Callable[[Value, int, bool], Value]
argsort: Callable[[Value, int, bool], Value]
tril: Callable[[Value, int], Value]
triu: Callable[[Value, int], Value]
tile: _WithIntegers
scatter: Callable[[_Values, Value, Value, int, str], Value]
scatter_add: Callable[[_Values, Value, Value, int, str], Value]

def bitcast_value(x: Value, dtype: str, /) -> Value: ...
def eye(like: Value, rows: int, columns: int, diagonal: int, /) -> Value: ...
def linspace(start: Value, stop: Value, count: int, includes_stop: bool, /) -> Value: ...
def meshgrid(vectors: _Values, is_cartesian: bool, /) -> list[Value]: ...
def broadcast_arrays(values: _Values, /) -> list[Value]: ...
def moveaxis(x: Value, sources: Sequence[int], destinations: Sequence[int], /) -> Value: ...
def roll(x: Value, shift: int, axis: int, /) -> Value: ...
def repeat(x: Value, count: int, axis: int, /) -> Value: ...
def repeat_each(counts: Value, x: Value, axis: int, total: int, /) -> Value: ...
def unstack(x: Value, axis: int, /) -> list[Value]: ...
def diff(x: Value, axis: int, order: int, /) -> Value: ...
def einsum(subscripts: str, operands: _Values, /) -> Value: ...
def tensordot(a: Value, b: Value, a_axes: Sequence[int], b_axes: Sequence[int], /) -> Value: ...
def vecdot(a: Value, b: Value, axis: int, /) -> Value: ...
def gather(indices: _Values, x: Value, axis: int, mode: str, /) -> Value: ...
def take_along_axis(indices: Value, x: Value, axis: int, mode: str, /) -> Value: ...
def update_slice(x: Value, update: Value, bounds: _Bounds, /) -> Value: ...
def dynamic_slice(x: Value, starts: _Values, shape: Sequence[int], /) -> Value: ...
def dynamic_update_slice(x: Value, update: Value, starts: _Values, /) -> Value: ...
def top_k(x: Value, count: int, axis: int, /) -> list[Value]: ...
def searchsorted(sorted: Value, values: Value, is_right: bool, /) -> Value: ...
def nonzero(x: Value, size: int, /) -> list[Value]: ...
def unique_all(x: Value, size: int, /) -> list[Value]: ...

# Extensions

@final
class CustomOp:
    def apply(self, operands: Sequence[Value], attributes: dict[str, Any], /) -> list[Value]: ...

def register_op(
    name: str, rules: dict[str, Callable[..., Any]], may_run_on_host: bool, /
) -> CustomOp: ...
def pure_callback(
    function: Callable[[list[Array]], list[Array]],
    results: Sequence[tuple[Sequence[int], str]],
    operands: Sequence[Value],
    /,
) -> list[Value]: ...
def to_graphviz(graph: Graph, /) -> str: ...

# Sessions and models

_Ports: TypeAlias = list[tuple[str, Any, str]]

@final
class Profile:
    def table(self) -> str: ...
    def chrome_trace(self) -> str: ...
    def steps(self) -> list[tuple[str, str, float]]: ...

@final
class Program:
    def set_params(self, values: Mapping[str, Array], /) -> None: ...
    def run(self, inputs: dict[str, Array], donated: Sequence[str], /) -> list[Array]: ...
    def profile(self, inputs: Mapping[str, Array], runs: int, /) -> Profile: ...
    def run_into(self, inputs: Mapping[str, Array], outputs: Sequence[Array], /) -> None: ...
    def explain(self) -> str: ...
    def statistics(self) -> tuple[int, int, int, int, int]: ...
    def device(self) -> str: ...
    def inputs(self) -> _Ports: ...
    def params(self) -> _Ports: ...
    def outputs(self) -> _Ports: ...

_Policy: TypeAlias = tuple[Sequence[str | None], Sequence[str]]

@final
class Session:
    def threads(self) -> int: ...
    def compile(
        self,
        graph: Graph,
        optimize: bool,
        donate: Sequence[str],
        check_finite: bool,
        precision: str | None,
        policy: _Policy | None,
        /,
    ) -> Program: ...

@final
class Model:
    def name(self) -> str: ...
    def inputs(self) -> _Ports: ...
    def outputs(self) -> _Ports: ...
    def params(self) -> dict[str, Array]: ...
    def graph(self, shapes: Mapping[str, Sequence[int]], /) -> Graph: ...

def parse_device(text: str, /) -> str: ...
def devices() -> list[tuple[str, str, str, int]]: ...
def open_session(
    device: str, precision: str, threads: int, memory_limit: int | None, policy: _Policy | None, /
) -> Session: ...
def load_onnx_file(path: bytes, /) -> Model: ...
def load_onnx_bytes(contents: bytes, /) -> Model: ...
def load_weights_file(path: bytes, /) -> dict[str, Array]: ...
def load_weights_bytes(contents: bytes, /) -> dict[str, Array]: ...
def save_weights(path: bytes, weights: dict[str, Array], metadata: dict[str, str], /) -> None: ...

# Trees and jitted functions

@final
class Structure:
    def build(self, leaves: list[Any], /) -> Any: ...
    def paths(self) -> list[tuple[Any, ...]]: ...

@final
class Function:
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
    def clear_cache(self) -> None: ...

_Marked: TypeAlias = list[tuple[Value, bool]]

def scan(
    step: Callable[[Graph, _Marked, _Marked], tuple[_Marked, _Marked]],
    graph: Graph,
    init: _Marked,
    xs: _Marked,
    length: int | None,
    reverse: bool,
    checkpoint_every: int | None,
    /,
) -> tuple[_Marked, _Marked]: ...
def while_loop(
    condition: Callable[[Graph, _Marked], _Marked],
    step: Callable[[Graph, _Marked], _Marked],
    graph: Graph,
    init: _Marked,
    max_steps: int | None,
    /,
) -> _Marked: ...
def cond(
    if_true: Callable[[Graph, _Marked], _Marked],
    if_false: Callable[[Graph, _Marked], _Marked],
    graph: Graph,
    predicate: Value,
    operands: _Marked,
    /,
) -> _Marked: ...
def flatten(tree: object, /) -> tuple[list[Any], Structure]: ...
def set_value_type(value_type: type, /) -> None: ...
def make_function(
    compile: Callable[
        [Structure, list[Array], list[int]],
        tuple[Program, Structure, list[bool], list[tuple[int, str]]],
    ],
    stage: Callable[[Structure, list[Any]], Any],
    statics: tuple[Sequence[int], Sequence[str]],
    donated: tuple[Sequence[int], Sequence[str]],
    capacity: int,
    /,
) -> Function: ...
