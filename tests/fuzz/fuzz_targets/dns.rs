//! The `dns` target, for `cargo fuzz`.

#![cfg_attr(fuzzing, no_main)]

paracell_fuzz::entry!(dns);
