//! The probe file: a streamable, checksummed container of a manifest and windows.
