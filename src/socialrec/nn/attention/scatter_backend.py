"""Attention from torch-scatter's CSR functions, on any device."""

from torch import Tensor
from torch_scatter import gather_csr, segment_max_csr, segment_sum_csr

from socialrec.nn.neighborhood import Neighborhood

DEVICES = ("cpu", "cuda")


def attend(
    query: Tensor, key: Tensor, value: Tensor, weight: Tensor, neighborhood: Neighborhood
) -> Tensor:
    scores = neighborhood.compute_scores(query, key, weight)
    maximum, _ = segment_max_csr(scores.detach(), neighborhood.indptr)
    # Given its output, `gather_csr` need not ask the device for its size.
    shift = gather_csr(maximum, neighborhood.indptr, out=scores.new_empty(scores.shape))
    numerator = (scores - shift).exp() * neighborhood.mask
    # The sum is 0 without neighbors, and otherwise at least 1.
    total = segment_sum_csr(numerator, neighborhood.indptr).clamp(min=0.5)
    weighted_rows = numerator[:, None] * neighborhood.gather_rows(value)
    return segment_sum_csr(weighted_rows, neighborhood.indptr) / total[:, None]
