"""Ask/tell search over configurations. Nothing here needs a GPU or Kernel Tuner."""
