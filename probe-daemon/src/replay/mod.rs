//! Runs windows in a confined process, verifies them and times them.
