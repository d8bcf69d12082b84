// Transposes a matrix tile by tile. `value_t` and the spec's parameters are already defined.
void transpose(const value_t* a, value_t* out, int rows, int cols) {
    for (long top = 0; top < rows; top += tile_i)
        for (long left = 0; left < cols; left += tile_j)
            for (long j = left; j < left + tile_j && j < cols; j++)
                for (long i = top; i < top + tile_i && i < rows; i++) out[j * rows + i] = a[i * cols + j];
}
