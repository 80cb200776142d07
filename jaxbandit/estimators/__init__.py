"""Running estimates of what each action is worth, to build policies from.

An estimator holds settings. Its state is passed along by pure methods.
"""

from jaxbandit.estimators._base import Estimate, Estimator
from jaxbandit.estimators._exact import Exact
from jaxbandit.estimators._gradient import Gradient
from jaxbandit.estimators._lazy import Lazy
from jaxbandit.estimators._ogd import OGD
from jaxbandit.estimators._ridge import Ridge

__all__ = ["OGD", "Estimate", "Estimator", "Exact", "Gradient", "Lazy", "Ridge"]
