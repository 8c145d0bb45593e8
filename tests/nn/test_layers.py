import pytest
import torch

from socialrec.nn.layers import project_keys, project_rows

SHAPES = [(1031, 80, 80), (1024, 240, 48), (1031, 16, 12), (7, 80, 80), (0, 80, 80)]
"""Rows, input width and output width."""


def make_operands(row_count, input_width, output_width, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    shapes = (row_count, input_width), (output_width, input_width), (output_width,)
    return [torch.randn(s, generator=generator).to(dtype).requires_grad_() for s in shapes]


def compute_outputs_and_gradients(outputs, inputs):
    loss = sum((out * torch.arange(out.numel()).view_as(out).sin()).sum() for out in outputs)
    return [*outputs, *torch.autograd.grad(loss, inputs)]


def assert_close_to_float64(actual, expected):
    torch.testing.assert_close(actual, expected, atol=3e-4, rtol=1e-4, check_dtype=False)


@pytest.mark.parametrize("shape", SHAPES)
def test_projected_rows_equal_the_float64_product(shape):
    operands = make_operands(*shape)
    rows, weight, bias = references = make_operands(*shape, torch.float64)
    assert_close_to_float64(
        compute_outputs_and_gradients([project_rows(*operands)], operands),
        compute_outputs_and_gradients([rows @ weight.T + bias], references),
    )


@pytest.mark.parametrize("shape", SHAPES)
def test_rows_get_the_gradients_of_both_keys_and_values(shape):
    operands = make_operands(*shape)[:2]
    rows, weight = references = make_operands(*shape, torch.float64)[:2]
    assert_close_to_float64(
        compute_outputs_and_gradients(project_keys(*operands), operands),
        compute_outputs_and_gradients([rows @ weight.T, rows], references),
    )
