"""A recorded function as a CUDA kernel, through LLVM and the driver."""
