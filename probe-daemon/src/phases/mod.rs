//! Clusters intervals into phases, by SimPoint's method. Pure: no I/O, no kernel.
