//! One module for each kind of kernel state, with the code that saves it beside the code that restores it.

pub mod attributes;
pub mod clocks;
pub mod cpu;
pub mod descriptors;
pub mod identity;
pub mod layout;
pub mod locks;
pub mod maps;
pub mod open;
pub mod privileges;
pub mod saved_files;
pub mod signals;
pub mod thread;
pub mod timers;
pub mod vdso;
