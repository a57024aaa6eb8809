//! What is wrong with a program that can't be run, where an error number doesn't tell. The kernel
//! sends only the code, so the words that reach the user are the monitor's own.

use core::fmt;

use serde::{Deserialize, Serialize};

macro_rules! flaws {
    ($($name:ident $text:literal)*) => {
        /// Why a file can't be run.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        pub enum Flaw {
            $(#[doc = $text] $name,)*
        }

        impl fmt::Display for Flaw {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self {
                    $(Self::$name => $text,)*
                })
            }
        }
    };
}

flaws! {
    UnknownFormat "it is neither an ELF file nor a #! script"
    Truncated "the ELF file is truncated"
    WrongMachine "the ELF file is not for 64-bit x86"
    NotExecutable "the ELF file is not an executable"
    BadHeaders "the ELF program headers are malformed"
    NoSegments "the ELF file has nothing to load"
    BadEntry "the ELF entry point is outside the program"
    SegmentOverfull "an ELF segment is larger in the file than in memory"
    SegmentMisaligned "an ELF segment is misaligned"
    SegmentOutOfRange "an ELF segment is outside the addresses that a program may use"
    Unmappable "the ELF segments can't be mapped where they ask to be"
    BadLinkerPath "the ELF interpreter's path is malformed"
    NoLinker "it is dynamically linked, and its dynamic linker can't be run"
    BadLinker "its dynamic linker is malformed"
    LongScriptLine "the #! line is too long"
    EmptyScriptLine "the #! line names no interpreter"
    NoInterpreter "the interpreter on its #! line can't be run"
    ScriptLoop "its #! lines nest too deeply"
}
