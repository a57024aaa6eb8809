//! The `#!` line of a script: an interpreter, and at most one argument for it.

use hypercall::flaw::Flaw;

use super::error::{ExecError, Result};

/// How much of a file is read to tell what it is. A `#!` line is cut off one byte short of this.
pub(super) const HEAD_LEN: usize = 256;

/// What a `#!` line says.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Script<'a> {
    pub interpreter: &'a [u8],
    pub argument: Option<&'a [u8]>,
}

impl<'a> Script<'a> {
    /// Reads a file's first [`HEAD_LEN`] bytes, or all of it. Gives `None` if it isn't a script.
    pub fn parse(head: &'a [u8]) -> Result<Option<Self>> {
        let Some(text) = head.strip_prefix(b"#!") else {
            return Ok(None);
        };
        let ends_name = |byte: &u8| is_blank(byte) || matches!(byte, b'\n' | 0);
        // An argument may be cut short, but not a path: that would run another program.
        if head.len() == HEAD_LEN && !skip_blanks(text).iter().any(ends_name) {
            return Err(ExecError::format(Flaw::LongScriptLine));
        }
        let text = &text[..text.len().min(HEAD_LEN - 3)];
        let len = text
            .iter()
            .take_while(|byte| !matches!(byte, b'\n' | 0))
            .count();
        let line = trim(&text[..len]);
        let (interpreter, rest) =
            line.split_at(line.iter().take_while(|byte| !is_blank(byte)).count());
        if interpreter.is_empty() {
            return Err(ExecError::format(Flaw::EmptyScriptLine));
        }
        let argument = Some(trim(rest)).filter(|argument| !argument.is_empty());
        Ok(Some(Self {
            interpreter,
            argument,
        }))
    }
}

fn is_blank(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

fn skip_blanks(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|byte| is_blank(byte)).count()..]
}

fn trim(text: &[u8]) -> &[u8] {
    let text = skip_blanks(text);
    let trailing = text.iter().rev().take_while(|byte| is_blank(byte));
    &text[..text.len() - trailing.count()]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<(&str, Option<&str>)> {
        let script = Script::parse(&text.as_bytes()[..text.len().min(HEAD_LEN)])?.unwrap();
        let text = |bytes| str::from_utf8(bytes).unwrap();
        Ok((text(script.interpreter), script.argument.map(text)))
    }

    #[test]
    fn a_line_has_one_argument_at_most() {
        assert_eq!(parse("#!/bin/sh"), Ok(("/bin/sh", None)));
        assert_eq!(parse("#! \t/bin/sh \nx y"), Ok(("/bin/sh", None)));
        assert_eq!(
            parse("#!/bin/sh  -e  -x\t\n"),
            Ok(("/bin/sh", Some("-e  -x")))
        );
        assert_eq!(parse("#!/bin/sh\r\n"), Ok(("/bin/sh\r", None)));
        assert_eq!(parse("#!/bin/sh\0 -e\n"), Ok(("/bin/sh", None)));
        assert!(parse("#! \n/bin/sh").is_err());
        assert_eq!(Script::parse(b"# !/bin/sh"), Ok(None));
    }

    #[test]
    fn only_the_argument_is_ever_cut_short() {
        let long = "x".repeat(300);
        assert_eq!(
            parse(&format!("#!/sh {long}")),
            Ok(("/sh", Some(&long[..249])))
        );
        assert_eq!(
            parse(&format!("#!{}\n", &long[..253])),
            Ok((&long[..253], None))
        );
        assert!(parse(&format!("#!{}\n", &long[..254])).is_err());
    }
}
