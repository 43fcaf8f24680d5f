//! Snapshots leave the program unharmed.
