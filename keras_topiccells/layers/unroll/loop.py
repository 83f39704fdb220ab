"""The fused loop: runs a `FlatStep` over whole sequences, with a custom backward pass.

`packing` splits the batch into blocks. For each block, one matrix multiplication projects the valid
inputs and `scan` runs the timesteps. In the backward pass, each weight matrix's gradient takes one
more multiplication per block. A block fits in the CPU cache, and XLA fuses its elementwise ops.
"""

from functools import partial

import tensorflow as tf

from keras_topiccells.backend.trace_context import is_exporting, is_inside_xla
from keras_topiccells.functional.recurrence import Nest
from keras_topiccells.layers.unroll import gradients, indexing, scan
from keras_topiccells.layers.unroll.flat_step import FlatStep, Tensors, copy_static_shapes
from keras_topiccells.layers.unroll.packing import Block, Packing, write_block

_BLOCK_ELEMENTS = 1 << 18  # the target size of a block's projected inputs
_MIN_BLOCK_ROWS = 512  # timesteps times rows; smaller matrix multiplications are inefficient
_SHARD_COUNT = 2  # with XLA, whose fused kernels would otherwise use one core
_PARALLEL_BLOCKS = 6  # overlaps one block's matrix multiplications with the next one's timesteps
_MAX_XLA_WEIGHTS = 4_000_000  # above this, matrix multiplications dominate and XLA gains nothing


def run_sequences(
    step: FlatStep,
    inputs: tf.Tensor,
    mask: tf.Tensor | None,
    use_xla: bool | None,
    is_inference: bool = False,
) -> tuple[Tensors, Tensors]:
    """Return the outputs of `step`, `[batch, time, ...]` with zero padding, and the final carry.

    Args:
        inputs: `[batch, time, input_size]`.
        mask: `[batch, time]`, False at padding, or None.
        use_xla: whether to compile the timestep loop; None decides by the size of the matrices.
        is_inference: record no history; a gradient then repeats the forward pass.
    """
    # TensorFlow's own loop gradient is slower, but recomputes nothing and runs on any runtime.
    use_custom_gradient = step.is_pure and not is_exporting()
    if is_inside_xla() or not use_custom_gradient:
        return _run_unpacked_batch(step, inputs, mask, use_custom_gradient)
    if use_xla is None:
        weight_count = sum(step.weights[i].shape.num_elements() for i in step.matmul_indices)
        use_xla = weight_count <= _MAX_XLA_WEIGHTS
    loop = _BlockLoop(step, inputs, mask, use_xla)
    return gradients.call_with_custom_gradient(
        loop.run_forward_pass,
        (inputs, list(step.recurrence.kernels), step.carry, step.context, step.weights),
        partial(loop.run_forward_pass, record_history=False) if is_inference else None,
    )


def _project_sequences(values: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Multiply `[time, batch, m]` by `[m, n]` in one matrix multiplication."""
    result = tf.matmul(indexing.flatten_timesteps(values), kernel)
    return tf.reshape(result, [tf.shape(values)[0], tf.shape(values)[1], kernel.shape[1]])


def _swap_batch_and_time(values: tf.Tensor) -> tf.Tensor:
    return tf.transpose(values, [1, 0, *range(2, values.shape.rank)])


def _run_unpacked_batch(
    step: FlatStep, inputs: tf.Tensor, mask: tf.Tensor | None, use_custom_gradient: bool
) -> tuple[Tensors, Tensors]:
    """Run the batch as one segment, as XLA, TFLite and impure step functions require."""
    masks, length = [] if mask is None else [tf.transpose(mask)], tf.shape(inputs)[1]

    def run_forward_pass(
        projected: Tensors, carry: Tensors, context: Tensors, weights: Tensors
    ) -> gradients.ResultsAndBackward:
        segment = scan.Segment(projected, masks, length, context, weights)
        outputs, carry, history = scan.run_forward_pass(step, segment, carry, use_custom_gradient)

        def run_backward_pass(d_outputs: Tensors, d_carry: Tensors) -> Nest:
            transposed = scan.transpose_matrices(step, weights)
            d_segment = scan.run_backward_pass(
                step, segment, history, transposed, d_outputs, d_carry
            )
            totals = gradients.create_accumulators(weights)
            return *d_segment[:3], scan.add_weight_gradients(step, totals, d_segment)

        return (outputs, carry), run_backward_pass

    inputs = _swap_batch_and_time(indexing.apply_mask(inputs, mask))
    projected = [_project_sequences(inputs, kernel) for kernel in step.recurrence.kernels]
    arguments = (projected or [inputs], step.carry, step.context, step.weights)
    outputs, carry = (
        gradients.call_with_custom_gradient(run_forward_pass, arguments)
        if use_custom_gradient
        else run_forward_pass(*arguments)[0]
    )
    return [_swap_batch_and_time(each) for each in outputs], carry


class _BlockLoop:
    """The loop over the blocks of one batch. It rotates a queue of shards, one per block."""

    def __init__(
        self, step: FlatStep, inputs: tf.Tensor, mask: tf.Tensor | None, use_xla: bool
    ) -> None:
        self.step, self.use_xla = step, use_xla
        width = sum(each.shape[-1] for each in step.recurrence.kernels or [inputs])
        shard_count = _SHARD_COUNT if use_xla and inputs.shape[0] != 1 else 1
        row_count = max(_BLOCK_ELEMENTS // width, _MIN_BLOCK_ROWS) * shard_count
        self.block_length = tf.clip_by_value(row_count // tf.maximum(tf.shape(inputs)[0], 1), 4, 64)
        self.packing = Packing(inputs, mask, self.block_length, shard_count, use_buckets=use_xla)
        self.scan_forward = partial(scan.run_forward_pass, step)
        self.scan_backward = partial(scan.run_backward_pass, step)
        if use_xla:
            self.scan_forward = tf.function(self.scan_forward, jit_compile=True, autograph=False)
            self.scan_backward = tf.function(self.scan_backward, jit_compile=True, autograph=False)

    def _get_padded_length(self, block: Block) -> tf.Tensor:
        """With XLA, short blocks are padded to `block_length` to avoid another compilation."""
        return self.block_length if self.use_xla else block.length

    def _pad_timesteps(self, block: Block, tensors: Tensors) -> Tensors:
        padding = [0, self._get_padded_length(block) - block.length]
        return [tf.pad(x, [padding, *[[0, 0]] * (x.shape.rank - 1)]) for x in tensors]

    def _create_segment(
        self, block: Block, projected: Tensors, context: Tensors, weights: Tensors
    ) -> scan.Segment:
        masks = self._pad_timesteps(block, block.masks)
        return scan.Segment(projected, masks, block.length, _slice_rows(context, block), weights)

    def run_forward_pass(
        self,
        inputs: tf.Tensor,
        kernels: Tensors,
        carry: Tensors,
        context: Tensors,
        weights: Tensors,
        record_history: bool = True,
    ) -> gradients.ResultsAndBackward:
        """Return `(outputs, final carry)` and a backward function, which needs `record_history`."""
        step, packing = self.step, self.packing
        contexts = packing.shard_batch(context)
        record_shapes: list[list[int | None]] = []

        def run_block(index: tf.Tensor, shards: Nest, arrays: Nest, records: Nest) -> Nest:
            block = packing.get_block(index)
            (carry, context), *other_shards = shards
            x = indexing.gather_flat_rows(inputs, block.gather_valid_rows(block.indices))
            projected = [
                block.scatter_valid_rows(each, self._get_padded_length(block))
                for each in [tf.matmul(x, kernel) for kernel in kernels] or [x]
            ]
            segment = self._create_segment(block, projected, context, weights)
            outputs, next_carry, history = self.scan_forward(
                segment, _slice_rows(carry, block), record_history
            )
            record = (projected, history) if record_history else ()
            record_shapes[:] = [[None, None, *x.shape[2:]] for x in tf.nest.flatten(record)]
            return (
                index + 1,
                [*other_shards, (_replace_rows(carry, next_carry), context)],
                [write_block(array, index, x[: block.length]) for array, x in zip(arrays, outputs)],
                tf.nest.map_structure(lambda array, x: array.write(index, x), records, record),
            )

        template = (kernels or [inputs], scan.get_history_template(step, carry))
        records = tf.nest.map_structure(
            lambda x: tf.TensorArray(
                x.dtype, packing.block_count, infer_shape=False, clear_after_read=False
            ),
            template if record_history else (),
        )
        shards = _relax_row_counts(list(zip(packing.shard_batch(carry), contexts)))
        _, shards, output_arrays, records = tf.while_loop(
            lambda index, *_: index < packing.block_count,
            run_block,
            (0, shards, [packing.create_array(spec) for spec in step.output_specs], records),
            parallel_iterations=_PARALLEL_BLOCKS,
        )

        def run_backward_pass(d_outputs: Tensors, d_final_carry: Tensors) -> Nest:
            transposed = scan.transpose_matrices(step, weights)
            transposed_kernels = list(map(tf.transpose, kernels))

            def differentiate_block(
                index: tf.Tensor,
                shards: Nest,
                d_inputs: tf.TensorArray,
                d_kernels: Tensors,
                d_weights: Tensors,
            ) -> Nest:
                block = packing.get_block(index)
                *other_shards, (context, d_carry, d_context) = shards
                record = [
                    tf.ensure_shape(array.read(index), shape)
                    for array, shape in zip(tf.nest.flatten(records), record_shapes)
                ]
                projected, history = tf.nest.pack_sequence_as(records, record)
                d_segment = self.scan_backward(
                    self._create_segment(block, projected, context, weights),
                    history,
                    transposed,
                    self._pad_timesteps(
                        block, [indexing.gather_flat_rows(d, block.indices) for d in d_outputs]
                    ),
                    _slice_rows(d_carry, block),
                )
                d_projected, factors = tf.nest.map_structure(
                    block.gather_valid_rows, (d_segment.projected, d_segment.factors)
                )
                x = indexing.gather_flat_rows(inputs, block.gather_valid_rows(block.indices))
                d_x = tf.add_n(list(map(tf.matmul, d_projected, transposed_kernels)) or d_projected)
                d_rows = [a + b for a, b in zip(_slice_rows(d_context, block), d_segment.context)]
                d_shard = _replace_rows(d_carry, d_segment.carry), _replace_rows(d_context, d_rows)
                return (
                    index - 1,
                    [(context, *d_shard), *other_shards],
                    write_block(d_inputs, index, block.scatter_valid_rows(d_x, block.length)),
                    [
                        gradients.add_matrix_gradient(total, x, d_result)
                        for total, d_result in zip(d_kernels, d_projected)
                    ],
                    scan.add_weight_gradients(step, d_weights, d_segment._replace(factors=factors)),
                )

            d_shards = packing.shard_batch(d_final_carry), gradients.create_accumulators(contexts)
            _, shards, d_inputs, d_kernels, d_weights = tf.while_loop(
                lambda index, *_: index >= 0,
                differentiate_block,
                (
                    packing.block_count - 1,
                    _relax_row_counts(list(zip(contexts, *d_shards))),
                    packing.create_array(tf.TensorSpec([None, inputs.shape[2]], inputs.dtype)),
                    *gradients.create_accumulators((kernels, weights)),
                ),
                parallel_iterations=_PARALLEL_BLOCKS,
            )
            _, d_carry, d_context = map(packing.merge_shards, zip(*shards))
            return packing.unpack_array(d_inputs), d_kernels, d_carry, d_context, d_weights

        final_carry = packing.merge_shards([carry for carry, _ in shards])
        return (list(map(packing.unpack_array, output_arrays)), final_carry), run_backward_pass


def _relax_row_counts(shards: Nest) -> Nest:
    """Erase the static row counts, since shards of different sizes share the loop variables."""
    return tf.nest.map_structure(
        lambda x: tf.raw_ops.PlaceholderWithDefault(input=x, shape=[None, *x.shape[1:]]), shards
    )


def _slice_rows(tensors: Tensors, block: Block) -> Tensors:
    """Return the rows of a shard's `tensors` that `block` computes."""
    return [x[: block.row_count] for x in tensors]


def _replace_rows(tensors: Tensors, new_rows: Tensors) -> Tensors:
    """Replace the first rows of each tensor; the rows of finished sequences keep their values."""
    results = [tf.concat([new, x[tf.shape(new)[0] :]], 0) for x, new in zip(tensors, new_rows)]
    return copy_static_shapes(results, tensors)
