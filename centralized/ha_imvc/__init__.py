"""Clustering of samples with several views, some of them missing, on a hypergraph of anchors."""

from centralized.ha_imvc.clusterer import HAIMVC
from centralized.ha_imvc.evaluation import clustering_accuracy, make_missing

__all__ = ["HAIMVC", "clustering_accuracy", "make_missing"]
