//! Terminals: their settings, as termios(3) describes them, and their size.

use bitflags::bitflags;
use linux_raw_sys::general as raw;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

macro_rules! modes {
    ($(#[$doc:meta])* $name:ident: $($flag:ident)*) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
        #[repr(transparent)]
        pub struct $name(pub u32);

        bitflags! {
            impl $name: u32 {
                $(const $flag = raw::$flag;)*
                const _ = !0;
            }
        }
    };
}

modes! {
    /// `c_iflag`.
    InputModes: PARMRK ISTRIP INLCR IGNCR ICRNL IUCLC IXON IXANY IUTF8
}
modes! {
    /// `c_oflag`.
    OutputModes: OPOST OLCUC ONLCR OCRNL ONOCR ONLRET XTABS
}
modes! {
    /// `c_lflag`.
    LocalModes: ISIG ICANON ECHO ECHOE ECHOK ECHONL NOFLSH TOSTOP ECHOCTL ECHOPRT ECHOKE IEXTEN
        EXTPROC
}

/// An index into `c_cc`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Key {
    Interrupt = raw::VINTR,
    Quit = raw::VQUIT,
    Erase = raw::VERASE,
    Kill = raw::VKILL,
    EndOfFile = raw::VEOF,
    Time = raw::VTIME,
    Minimum = raw::VMIN,
    Start = raw::VSTART,
    Stop = raw::VSTOP,
    Suspend = raw::VSUSP,
    EndOfLine = raw::VEOL,
    Reprint = raw::VREPRINT,
    Discard = raw::VDISCARD,
    EraseWord = raw::VWERASE,
    LiteralNext = raw::VLNEXT,
    EndOfLine2 = raw::VEOL2,
}

/// `struct termios2`. `struct termios` is the same without the speeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Termios {
    pub input: InputModes,
    pub output: OutputModes,
    pub control: u32,
    pub local: LocalModes,
    pub line: u8,
    pub keys: [u8; raw::NCCS as usize],
    pub input_speed: u32,
    pub output_speed: u32,
}

impl Termios {
    /// The size of `struct termios`.
    pub const SHORT_SIZE: usize = core::mem::offset_of!(Self, input_speed);
    /// The value of a key that has no character.
    pub const DISABLED: u8 = 0;
}

/// `struct termio`, of System V.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Termio {
    /// The low halves of the four sets of modes.
    pub modes: [u16; 4],
    pub line: u8,
    pub keys: [u8; 8],
    pub padding: u8,
}

/// `struct winsize`: rows, columns, and then width and height in pixels.
pub type WindowSize = [u16; 4];
