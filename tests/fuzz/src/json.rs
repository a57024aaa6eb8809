//! Changes to a sound document of JSON, most of which leave it sound enough to get past its parser.

use serde_json::{Value, json};

use crate::input::Input;

/// What any string may become, besides a target's own words.
const TEXTS: [&str; 8] = ["", "/", ".", "..", "a\0b", "\u{1b}[2J\n", "=", "\u{9b}é"];

/// Changes up to `most` of its values. `words`, which spaces separate, are its likely strings.
pub fn change(document: &mut Value, input: &mut Input, words: &str, most: usize) {
    for _ in 0..input.below(most + 1) {
        let graft = input.one_in(16).then(|| choose(document, input).clone());
        let value = choose(document, input);
        match (value, graft) {
            (value, Some(graft)) => *value = graft,
            (value, _) if input.one_in(12) => {
                *value = input.pick(&[json!(null), json!({}), json!([]), json!(0), json!("a")])
            }
            (Value::Object(fields), _) if !fields.is_empty() => {
                let name = fields.keys().nth(input.below(fields.len())).cloned();
                let old = fields.remove(&name.unwrap()).filter(|_| input.any());
                fields.extend(old.map(|old| (text(input, words), old)));
            }
            (Value::Array(items), _) if !items.is_empty() => {
                let index = input.below(items.len());
                match input.any() {
                    true => items.push(items[index].clone()),
                    false => drop(items.remove(index)),
                }
            }
            (Value::Bool(flag), _) => *flag = !*flag,
            (value @ Value::Number(_), _) => *value = number(input),
            (value, _) => *value = text(input, words).into(),
        }
    }
}

/// Its text, which now and then isn't JSON.
pub fn write(document: &Value, input: &mut Input) -> Vec<u8> {
    let mut bytes = document.to_string().into_bytes();
    input.damage(&mut bytes, 32);
    bytes
}

fn choose<'a>(value: &'a mut Value, input: &mut Input) -> &'a mut Value {
    let len = match value {
        Value::Object(fields) => fields.len(),
        Value::Array(items) => items.len(),
        _ => 0,
    };
    if len == 0 || input.one_in(6) {
        return value;
    }
    let child = match (value, input.below(len)) {
        (Value::Object(fields), index) => fields.values_mut().nth(index).unwrap(),
        (items, index) => &mut items[index],
    };
    choose(child, input)
}

fn text(input: &mut Input, words: &str) -> String {
    match input.below(16) {
        0..=9 => input.word(words).into(),
        10 | 11 => [
            input.word(words),
            input.pick(&["/", ".", ":"]),
            input.word(words),
        ]
        .concat(),
        12 => input.pick(&TEXTS).into(),
        13 => [input.word(words), input.pick(&TEXTS)].concat(),
        14 => String::from_utf8_lossy(&input.bytes(16)).into(),
        _ => "x".repeat(input.pick(&[64, 65, 255, 256, 4096])),
    }
}

fn number(input: &mut Input) -> Value {
    let edges = [
        0,
        1,
        1000,
        1 << 16,
        6 << 20,
        1 << 31,
        u32::MAX as usize,
        usize::MAX >> 1,
        usize::MAX,
    ];
    let bits = input.near(&edges);
    match input.below(8) {
        0..=5 => bits.into(),
        6 => (bits as i64).into(),
        _ => f64::from_bits(bits).into(),
    }
}
