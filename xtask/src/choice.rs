//! The values of an option that takes one of several names.

use clap::ValueEnum;

/// Those that were chosen, in order, or all if none was.
pub fn chosen<T: ValueEnum + Copy + PartialEq + 'static>(choice: &[T]) -> impl Iterator<Item = T> {
    let all = T::value_variants().iter().copied();
    all.filter(|it| choice.is_empty() || choice.contains(it))
}

/// As it is typed.
pub fn name(value: &impl ValueEnum) -> String {
    let value = value.to_possible_value().expect("none is hidden");
    value.get_name().into()
}
