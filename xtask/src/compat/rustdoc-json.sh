#!/bin/sh
# Stands in for rustdoc, whose JSON is unstable. Cargo itself must not see the variable, or it would build everything again.
RUSTC_BOOTSTRAP=1 exec rustdoc "$@"
