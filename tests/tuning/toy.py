"""A one-thread-a-row ELL kernel whose `flaw` parameter plants a fault."""

SOURCE = """
#include "spmv_output.cuh"
static_assert(flaw != 2, "does not compile");
extern "C" __global__ void NAME(int rows, int pitch, const int* row_lengths, const int* columns, const value_t* values,
                                const value_t* x, value_t* y, value_t alpha, value_t beta) {
    const int row = blockIdx.x * block_size + threadIdx.x;
    if (flaw == 3) __trap();
    for (volatile int forever = flaw == 4; forever;) {}
    if (row >= rows - (flaw == 1)) return;
    value_t sum = 0;
    for (int j = 0; j < row_lengths[row]; j++)
        sum += (weighted ? values[j * pitch + row] : 1) * x[columns[j * pitch + row]];
    Output{y, alpha, beta}.store(row, sum);
}
"""
SPEC = """
version: 1
name: {name}
operation: spmv
source: {name}.cu
dtypes: [float32, float64]
parameters:
  block_size: {{values: {block_sizes}, default: {block_sizes[0]}}}
  flaw: {{values: {flaws}, default: 0}}
  spare_blocks: {{values: {spare_blocks}, default: {spare_blocks[0]}}}
format: {{name: ell}}
arguments: [rows, pitch, row_lengths, columns, values]
launch: {{threads: block_size, blocks: ceil(rows / block_size) + spare_blocks}}
untuned: {{rank: 1}}
"""
SKIPS_LAST_ROW, DOES_NOT_COMPILE, TRAPS, HANGS = 1, 2, 3, 4


def write_toy(folder, name="toy", block_sizes=(64, 32), flaws=(0,), spare_blocks=(0,)):
    folder.mkdir(exist_ok=True)
    (folder / f"{name}.cu").write_text(SOURCE.replace("NAME", name))
    values = {"block_sizes": list(block_sizes), "flaws": list(flaws), "spare_blocks": list(spare_blocks)}
    (folder / f"{name}.yaml").write_text(SPEC.format(name=name, **values))
