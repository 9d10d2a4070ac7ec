"""The machine that a run uses: devices, threads, memory, processes and torchrun."""
