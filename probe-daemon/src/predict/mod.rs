//! Turns timed windows into a predicted run time with an interval. Pure: no I/O, no kernel.
