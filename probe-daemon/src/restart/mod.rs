//! Checkpoints whole jobs and restarts them.
