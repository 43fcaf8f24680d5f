//! SimPoint's formats, and the report.
