//! Measured values as people read them, in plots and on the page.

use marla_common::text::grouped;

use crate::statistics::Summary;

/// Three significant digits, or all those before the point: `0.0123`, `4.50`, `1,234`. A whole number has no point.
pub fn readable(value: f64) -> String {
    let sign = if value < 0.0 { "-" } else { "" };
    match value.abs() {
        size if size >= 1e15 || 0.0 < size && size < 1e-4 => format!("{value:.1e}"),
        size if size >= 99.95 || size.fract() == 0.0 => format!("{sign}{}", grouped(size.round() as u64)),
        size => format!("{value:.*}", (2.0 - (size * 1.0005).log10().floor()) as usize),
    }
}

/// Like `readable`, with a letter in place of a large value's last digits: `12.3M`.
pub fn brief(value: f64) -> String {
    let letters = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    let letter = letters.into_iter().find(|&(size, _)| value.abs() >= f64::max(size, 1e4));
    letter.map_or_else(|| readable(value), |(size, letter)| readable(value / size) + letter)
}

/// For a mark on a scale, which is a round number: `0.5` and not `0.500`.
pub fn round(value: f64) -> String {
    let text = brief(value);
    let (digits, letter) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let digits =
        if digits.contains('.') { digits.trim_end_matches('0').trim_end_matches('.') } else { digits };
    format!("{digits}{letter}")
}

/// Half the width of the confidence interval, to two digits: `± 0.012`. `None` if that is too small to matter.
pub fn margin(summary: &Summary) -> Option<String> {
    let half = summary.interval().map(|[_, high]| high - summary.mean)?;
    let is_notable = half > 1e-4 * summary.mean.abs().max(1e-3);
    is_notable.then(|| format!("± {}", round(format!("{half:.1e}").parse().unwrap_or(half))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_keep_three_digits() {
        let values = [0.0, 7.0, 0.012_34, 0.999_99, -4.5, 99.99, 1234.5678, 2.5e-7, 1_500_000.0];
        assert_eq!(
            values.map(readable),
            ["0", "7", "0.0123", "1.00", "-4.50", "100", "1,235", "2.5e-7", "1,500,000"]
        );
        assert_eq!(values.map(round), ["0", "7", "0.0123", "1", "-4.5", "100", "1,235", "2.5e-7", "1.5M"]);
    }
}
