//! Builds every guest program, so that the tests can then run where there is no compiler. It prints a
//! name and a path for each C program.

use paracell_tests::guest;
use paracell_tests::source::CFile;

fn main() {
    guest::build_all();
    for file in CFile::all() {
        let program = guest::c(&file.name, file.libcs[0]);
        println!("{} {}", file.name.replace('/', "-"), program.display());
    }
}
