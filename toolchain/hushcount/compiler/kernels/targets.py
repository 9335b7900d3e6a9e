"""The kernels of each kind of core."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from hushcount.compiler.kernels import depthwise, pooling, smlad, sparse, unrolled
from hushcount.compiler.kernels.assembly import Isa
from hushcount.compiler.kernels.dense import DenseM0, DenseM3, DenseSums, SparseDense, SparseM0, SparseM3
from hushcount.compiler.network import Steps
from hushcount.compiler.ops.dense import Dense
from hushcount.compiler.ops.step import Bounds, Step
from hushcount.compiler.stage import KernelCode, Pipeline, Stage

_GENERATED = sparse.offers, depthwise.offers, pooling.add_offers, pooling.pool_offers
# Where Thumb-2 makes a kernel smaller than on the M0
_THUMB2_BYTES = {
    "hc_mlp_compact.S": 352,
    "hc_mlp_finish.S": 84,
    "hc_mlp_dense_m0.S": 1128,
    "hc_mlp_sparse_m0.S": 1812,
    "hc_mlp_plain.h": 0,
    "hc_mlp_softmax.c": 500,
}


@dataclass(frozen=True)
class Target:
    """The kernels for one kind of core. Where two are estimated to be equal, the earlier is chosen."""

    isa: Isa
    dense: tuple[Callable[[Dense, Bounds], DenseSums], ...]
    sparse: tuple[type[SparseDense], ...]
    run_offers: tuple[Callable[[Steps], Iterable[Pipeline]], ...]  # more ways to run consecutive dense layers
    portable_slowdown: float  # of the portable C, against the M3 for which it is estimated

    @property
    def function_bytes(self) -> int:
        """The entry and return of NAME_infer."""
        return 8 if self.isa is Isa.M0 else 20

    def offers(self, step: Step, known: list[Bounds]) -> list[Stage]:
        """The generated kernels that can run one step, given the bounds of its sources."""
        found = [stage for offer in _GENERATED for stage in offer(self.isa, step, known)]
        return [*found, *smlad.offers(step, known)] if self.isa is Isa.M4 else found

    def sum_offers(self, layer: Dense, known: Bounds) -> list[Stage]:
        """Those that leave a layer's sums for a sparse kernel."""
        if not self.sparse:
            return []
        return [*unrolled.few_inputs_offers(self.dense[-1], layer, known), *sparse.sum_offers(self.isa, layer, known)]

    def flash_bytes(self, pipelines: Sequence[Pipeline]) -> int:
        kernels = {kernel for pipeline in pipelines for kernel in pipeline.kernels}
        return self.kernel_bytes(kernels) + sum(pipeline.flash_bytes + self.function_bytes for pipeline in pipelines)

    def kernel_bytes(self, kernels: Iterable[KernelCode]) -> int:
        return sum(size if self.isa is Isa.M0 else _THUMB2_BYTES.get(file, size) for file, size, _ in kernels)


TARGETS = {  # by the `kernels` of a core
    "m0": Target(Isa.M0, (DenseM0,), (SparseM0,), (), portable_slowdown=1.9),
    "m3": Target(Isa.M3, (DenseM0, DenseM3), (SparseM0, SparseM3), (unrolled.offers,), portable_slowdown=1),
    "m4": Target(Isa.M4, (DenseM0,), (), (smlad.run_offers,), portable_slowdown=0.8),  # DenseM0 where SMLAD cannot
}
