//! The rules of gpuledger, free of I/O, clocks and randomness.
