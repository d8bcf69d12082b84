// pick ROWS COLS: prints the compiler's options for the kernel at these sizes.
#include <stdio.h>
#include <stdlib.h>

#include "tuned.h"

int main(int count, char** words) {
    if (count != 3) return fputs("usage: pick ROWS COLS\n", stderr), 2;
    const transpose_float32_parameters* picked = transpose_float32_pick(NULL, atoll(words[1]), atoll(words[2]));
    if (!picked) return fputs("no tuned parameters are legal at these sizes\n", stderr), 1;
    puts(picked->options);
}
