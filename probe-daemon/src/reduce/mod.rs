//! Makes a probe smaller: drops the windows that are worth least for their size, and thins floating-point data.
