//! An image's JSON documents, read within a limit. `serde_json` bounds their nesting.

use std::io::Read;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

use crate::error::{Result, fail};

/// Registries accept manifests of half this size.
const MAX_BYTES: u64 = 8 << 20;

pub fn read(stream: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    stream.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        fail!("it is over the limit of {} MiB", MAX_BYTES >> 20);
    }
    Ok(bytes)
}

pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let Ok(text) = str::from_utf8(bytes) else {
        fail!("it is not JSON in UTF-8");
    };
    match serde_json::from_str(text.trim_start_matches('\u{feff}')) {
        Ok(document) => Ok(document),
        Err(error) if error.is_data() => fail!("{error}"),
        Err(error) => fail!("it is not valid JSON: {error}"),
    }
}

/// Go, in which most image tools are written, writes an empty list or map as `null`.
pub fn or_null<'a, D: Deserializer<'a>, T: Deserialize<'a> + Default>(
    input: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(input)?.unwrap_or_default())
}
