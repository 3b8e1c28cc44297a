//! Reads typed values from their text.

use arrow::array::{Array, ArrayRef, BinaryArray, StringViewArray, new_null_array};
use arrow::datatypes::{DataType, TimeUnit};

use super::cast;
use crate::error::excerpt;

/// The first value that does not fit its type.
#[derive(Debug)]
pub(crate) struct Misfit {
    pub row: usize,
    pub problem: String,
}

impl Misfit {
    pub(crate) fn of(strings: &StringViewArray, row: usize, expected: impl std::fmt::Display) -> Self {
        Self { row, problem: format!("`{}` is not a valid {expected}", excerpt(strings.value(row).as_bytes())) }
    }

    pub(crate) fn in_column(self, name: &str) -> Self {
        Self { row: self.row, problem: format!("in column `{name}`, {}", self.problem) }
    }

    /// The same, in the list that holds the value.
    pub(super) fn within(self, offsets: &[i32]) -> Self {
        Self { row: offsets[1..].partition_point(|end| *end as usize <= self.row), ..self }
    }
}

/// Converts by the rules of SQL's `CAST`.
pub(crate) fn parse_strings(strings: &StringViewArray, data_type: &DataType) -> Result<ArrayRef, Misfit> {
    // This cast gives null for a value that does not fit, which shows where it is.
    let values = arrow::compute::cast(strings, data_type).unwrap_or_else(|_| new_null_array(data_type, strings.len()));
    let nulls = values.logical_nulls().filter(|nulls| nulls.null_count() > strings.null_count());
    match nulls.and_then(|nulls| (0..strings.len()).find(|&row| nulls.is_null(row) && strings.is_valid(row))) {
        Some(row) => Err(Misfit::of(strings, row, data_type)),
        None => Ok(values),
    }
}

/// The same, but a value that would be rounded or become infinite does not fit.
pub(crate) fn parse_exactly(strings: &StringViewArray, data_type: &DataType) -> Result<ArrayRef, Misfit> {
    let values = parse_strings(strings, data_type)?;
    let is_lost = |text: &str| match data_type {
        DataType::Decimal32(_, scale)
        | DataType::Decimal64(_, scale)
        | DataType::Decimal128(_, scale)
        | DataType::Decimal256(_, scale) => decimal_places(text) > i64::from(*scale),
        DataType::Timestamp(unit, _) | DataType::Time32(unit) | DataType::Time64(unit) => {
            decimal_places(text) > places_of(*unit)
        }
        DataType::Date32 => has_time_of_day(text),
        DataType::Float32 => text.contains(char::is_numeric) && text.parse().is_ok_and(f32::is_infinite),
        _ => text.contains(char::is_numeric) && text.parse().is_ok_and(f64::is_infinite),
    };
    let can_lose = data_type.is_decimal()
        || data_type.is_floating()
        || matches!(data_type, DataType::Timestamp(..) | DataType::Time32(_) | DataType::Time64(_) | DataType::Date32);
    match can_lose.then(|| strings.iter().position(|text| text.is_some_and(is_lost))).flatten() {
        Some(row) => Err(Misfit::of(strings, row, format_args!("{data_type}, which cannot hold all of it"))),
        None => Ok(values),
    }
}

fn places_of(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::Second => 0,
        TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond => 6,
        TimeUnit::Nanosecond => 9,
    }
}

/// Whether a date is followed by anything but midnight in UTC.
fn has_time_of_day(date: &str) -> bool {
    date.split_once(['T', 't', ' ']).is_some_and(|(_, time)| time.contains(|digit| ('1'..='9').contains(&digit)))
}

/// The digits after the point that a number or a time needs, not counting zeros at the end.
pub(crate) fn decimal_places(text: &str) -> i64 {
    let exponent = text.rsplit_once(['e', 'E']).and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?)));
    let (number, power) = exponent.unwrap_or((text, 0));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let fraction = fraction[..fraction.bytes().take_while(u8::is_ascii_digit).count()].trim_end_matches('0');
    let digits = whole.trim_end_matches('0');
    match fraction.len() {
        0 if power == 0 || !digits.contains(char::is_numeric) => 0,
        0 => -i64::from(power) - (whole.len() - digits.len()) as i64,
        places => places as i64 - i64::from(power),
    }
}

/// Reads bytes that are written in the `encoding` that `decode` undoes.
pub(crate) fn decode_bytes(
    strings: &StringViewArray,
    data_type: &DataType,
    encoding: &str,
    decode: impl Fn(&str) -> Option<Vec<u8>>,
) -> Result<ArrayRef, Misfit> {
    let value = |(row, text): (usize, Option<&str>)| {
        text.map(|text| decode(text).ok_or_else(|| Misfit::of(strings, row, format!("{encoding} string")))).transpose()
    };
    let bytes: BinaryArray = strings.iter().enumerate().map(value).collect::<Result<_, _>>()?;
    cast(&bytes, data_type).map_err(|error| Misfit { row: 0, problem: error.to_string() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_fits_only_a_type_that_holds_all_of_it() {
        let timestamp = |unit| DataType::Timestamp(unit, None);
        for (data_type, whole, cut) in [
            (DataType::Date32, "2026-01-31 00:00:00.000", "2026-01-31 10:30:00"),
            (DataType::Date32, "2026-01-31T00:00:00Z", "2026-01-31T00:00:00+02:00"),
            (timestamp(TimeUnit::Second), "2026-01-31 10:30:00.0", "2026-01-31 10:30:00.5"),
            (timestamp(TimeUnit::Millisecond), "2026-01-31 10:30:00.123000", "2026-01-31 10:30:00.123456"),
            (timestamp(TimeUnit::Nanosecond), "2026-01-31 10:30:00.123456789", "2026-01-31 10:30:00.1234567891"),
            (DataType::Time64(TimeUnit::Microsecond), "10:30:00.123456", "10:30:00.1234567"),
        ] {
            let misfit = parse_exactly(&vec![whole, cut].into(), &data_type).unwrap_err();
            assert_eq!(misfit.row, 1, "{data_type}: {}", misfit.problem);
        }
    }

    #[test]
    fn counts_the_places_that_matter() {
        let texts = ["1", "1.50", "-0.001", "15e-1", "100e-2", "1.25e1", "0e-9", "2026-01-31 10:00:00.1230+02:00"];
        assert_eq!(texts.map(decimal_places), [0, 1, 3, 1, 0, 1, 0, 3]);
    }
}
