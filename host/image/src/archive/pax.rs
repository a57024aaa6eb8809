//! PAX records, each `LENGTH KEY=VALUE\n`, which override the next header's fields.

use std::collections::BTreeMap;

use super::Time;
use super::sparse::Map;
use crate::error::{Result, fail};

/// Linux's limits on an extended attribute's name and value.
const MAX_XATTR_NAME: usize = 255;
const MAX_XATTR_VALUE: usize = 64 << 10;

#[derive(Default)]
pub struct Pax {
    pub path: Option<Vec<u8>>,
    pub link: Option<Vec<u8>>,
    pub size: Option<u64>,
    pub uid: Option<u64>,
    pub gid: Option<u64>,
    pub mtime: Option<Time>,
    pub xattrs: BTreeMap<Vec<u8>, Vec<u8>>,
    pub sparse: Map,
    /// The bytes of all the records so far.
    total: u64,
}

impl Pax {
    pub fn add(&mut self, mut records: &[u8]) -> Result<()> {
        self.total += records.len() as u64;
        if self.total > super::MAX_EXTENSION {
            fail!("a member has too many PAX records");
        }
        while !records.is_empty() {
            if take_record(&mut records)
                .and_then(|(key, value)| self.set(key, value))
                .is_none()
            {
                fail!("a PAX record is malformed");
            }
        }
        Ok(())
    }

    fn set(&mut self, key: &[u8], value: &[u8]) -> Option<()> {
        if let Some(name) = key.strip_prefix(b"SCHILY.xattr.") {
            let fits = (1..=MAX_XATTR_NAME).contains(&name.len()) && value.len() <= MAX_XATTR_VALUE;
            (fits && !name.contains(&0)).then_some(())?;
            self.xattrs.insert(name.into(), value.into());
        }
        match key {
            _ if value.is_empty() => {}
            b"path" => self.path = Some(value.into()),
            b"linkpath" => self.link = Some(value.into()),
            b"size" => self.size = Some(decimal(value)?),
            b"uid" => self.uid = Some(decimal(value)?),
            b"gid" => self.gid = Some(decimal(value)?),
            b"mtime" => self.mtime = Some(time(value)?),
            b"GNU.sparse.name" => self.sparse.path = Some(value.into()),
            b"GNU.sparse.major" => self.sparse.in_data = value == b"1",
            b"GNU.sparse.size" | b"GNU.sparse.realsize" => self.sparse.len = Some(decimal(value)?),
            b"GNU.sparse.offset" | b"GNU.sparse.numbytes" | b"GNU.sparse.map" => {
                for number in value.split(|&byte| byte == b',') {
                    self.sparse.numbers.push(decimal(number)?);
                }
            }
            _ => {}
        }
        Some(())
    }
}

fn take_record<'a>(records: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let space = records.iter().position(|&byte| byte == b' ')?;
    let len = decimal(&records[..space])? as usize;
    let record = records
        .split_off(..len)?
        .get(space + 1..)?
        .strip_suffix(b"\n")?;
    let equals = record.iter().position(|&byte| byte == b'=')?;
    Some((&record[..equals], &record[equals + 1..]))
}

pub fn decimal(digits: &[u8]) -> Option<u64> {
    str::from_utf8(digits).ok()?.parse().ok()
}

fn time(value: &[u8]) -> Option<Time> {
    const BILLION: i128 = 1_000_000_000;
    let text = str::from_utf8(value).ok()?;
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
    let nanoseconds: i128 = format!("{seconds}{fraction:0<9.9}").parse().ok()?;
    Some(Time {
        tv_sec: nanoseconds.div_euclid(BILLION).try_into().ok()?,
        tv_nsec: nanoseconds.rem_euclid(BILLION) as i64,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times() {
        let parse = |text: &str| time(text.as_bytes()).map(|it| (it.tv_sec, it.tv_nsec));
        assert_eq!(parse("17"), Some((17, 0)));
        assert_eq!(parse("17.5"), Some((17, 500_000_000)));
        assert_eq!(parse("17.1234567891"), Some((17, 123_456_789)));
        assert_eq!(parse("-1.25"), Some((-2, 750_000_000)));
        assert_eq!(parse("soon"), None);
    }

    #[test]
    fn malformed_records_are_refused() {
        for records in [
            "9 path=a\n9",
            "99 path=a\n",
            "0 a=b\n",
            "7 path\n",
            "8 uid=x\n",
        ] {
            assert!(Pax::default().add(records.as_bytes()).is_err(), "{records}");
        }
    }
}
