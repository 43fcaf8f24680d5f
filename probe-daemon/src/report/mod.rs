//! Renders a probe and its predictions as one self-contained HTML page.
