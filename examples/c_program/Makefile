# Tunes a kernel, and builds a C program with its best parameters. Run `make -f PATH/Makefile` in an empty folder.
HERE := $(dir $(lastword $(MAKEFILE_LIST)))
KERNEL := $(HERE)../own_kernel
AUTOTUNE ?= autotune
ROWS ?= 1000
COLS ?= 700

transposing: $(HERE)main.c pick
	$(CC) -O3 -march=native -I. -I$(KERNEL) $$(./pick $(ROWS) $(COLS)) -DROWS=$(ROWS) -DCOLS=$(COLS) $< -o $@

pick: $(HERE)pick.c tuned.h
	$(CC) -I. $< -o $@

tuned.h: $(KERNEL)/transpose.yaml $(KERNEL)/transpose.c
	$(AUTOTUNE) tune $< --size rows=$(ROWS) --size cols=$(COLS) --results results
	$(AUTOTUNE) db export results/tuned.sqlite --format header -o $@
