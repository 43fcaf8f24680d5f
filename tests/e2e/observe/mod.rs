//! Sampling on every tier, profiles and the doctor.
