"""From a fit to a decision: predictions, scores, comparisons and calibration."""

from bayesjax.evaluation.accuracy import bayes_r2, mse, r2
from bayesjax.evaluation.calibration import Calibration, calibrate
from bayesjax.evaluation.comparison import Comparison, compare, stacking_weights
from bayesjax.evaluation.folds import kfold
from bayesjax.evaluation.likelihoods import deviance, log_likelihood, residual_deviance
from bayesjax.evaluation.plug_in import aic, bic, dic
from bayesjax.evaluation.pointwise import log_predictive, loo, waic
from bayesjax.evaluation.predictive import predict, predictive_moments, prior_predict
from bayesjax.evaluation.scores import Score

__all__ = [
    "Calibration",
    "Comparison",
    "Score",
    "aic",
    "bayes_r2",
    "bic",
    "calibrate",
    "compare",
    "deviance",
    "dic",
    "kfold",
    "log_likelihood",
    "log_predictive",
    "loo",
    "mse",
    "predict",
    "predictive_moments",
    "prior_predict",
    "r2",
    "residual_deviance",
    "stacking_weights",
    "waic",
]
