"""A recorded function as machine code, through LLVM."""
