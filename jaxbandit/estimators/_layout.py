"""Empty matrices in the layout that a `Spec` asks for: dense, or the cheaper one-hot one."""

from jaxbandit._core.pytrees import Real, repeat
from jaxbandit._core.spec import Spec
from jaxbandit._numerics.arrow import AnyMetric, ArrowMetric
from jaxbandit._numerics.columns import Columns, DenseColumns, OneHotColumns
from jaxbandit._numerics.linalg import Metric


def empty_metric(spec: Spec, ridge: Real, blocks: int | None = None) -> AnyMetric:
    kind = ArrowMetric if spec._one_hot else Metric
    return repeat(kind.empty(spec.dim, ridge, spec.dtype), blocks)


def empty_columns(spec: Spec, count: int) -> Columns:
    kind = OneHotColumns if spec._one_hot else DenseColumns
    return kind.zeros(spec.dim, count, spec.dtype)
