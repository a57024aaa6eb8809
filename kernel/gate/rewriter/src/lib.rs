//! Plans the rewriting of syscall sites into jumps to the gate.
