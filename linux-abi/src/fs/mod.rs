//! Files, directories and readiness.
