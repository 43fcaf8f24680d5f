//! Recording programs and predicting from their probes.
