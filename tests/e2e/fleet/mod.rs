//! Surveys, history and node selection.
