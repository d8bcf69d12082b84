// Transposes a matrix with the tuned kernel, and checks the result. The Makefile defines the sizes and parameters.
#include <stdio.h>

#include "transpose.c"

static value_t a[ROWS][COLS], out[COLS][ROWS];

int main(void) {
    for (int i = 0; i < ROWS; i++)
        for (int j = 0; j < COLS; j++) a[i][j] = (value_t)(i * COLS + j);
    transpose(*a, *out, ROWS, COLS);
    for (int i = 0; i < ROWS; i++)
        for (int j = 0; j < COLS; j++)
            if (out[j][i] != a[i][j]) return fputs("the result is wrong\n", stderr), 1;
    printf("transposed in tiles of %d x %d\n", tile_i, tile_j);
}
