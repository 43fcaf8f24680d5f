//! Reading, reducing and extracting probe files.
