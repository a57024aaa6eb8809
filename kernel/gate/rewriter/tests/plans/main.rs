//! Plans patches for real and generated code, and audits each with an independent decoder.

mod audit;
mod binaries;
mod shapes;
