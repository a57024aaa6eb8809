//! Builds every guest program, so that the tests can then run where there is no compiler.

fn main() {
    paracell_tests::guest::build_all();
}
