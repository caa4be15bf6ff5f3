//! Counts, sizes and times, as users read and write them.

use std::time::Duration;

/// A count with its digits grouped: `500,000`.
pub fn grouped(count: u64) -> String {
    let digits = count.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// A count with its noun: `1 task`, `12 tasks`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

/// A size for people to read: `2.2 GB`.
pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().si().to_string()
}

/// A duration for people to read: `0.25 s`, `3 min 20 s`.
pub fn time(duration: Duration) -> String {
    match duration.as_secs() {
        0..10 => format!("{:.2} s", duration.as_secs_f64()),
        seconds @ 10..120 => format!("{seconds} s"),
        seconds @ 120..7200 => format!("{} min {} s", seconds / 60, seconds % 60),
        seconds => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
    }
}

/// Like `time`, for the seconds in a report.
pub fn seconds(seconds: f64) -> String {
    time(Duration::try_from_secs_f64(seconds).unwrap_or_default())
}

pub fn parse_size(text: &str) -> Result<u64, String> {
    match text.parse::<bytesize::ByteSize>() {
        Ok(size) if size.0 < 1 << 60 => Ok(size.0),
        _ => Err(format!("`{text}` is not a size; write 4096, 64KiB or 256MB")),
    }
}

/// A bare number is seconds. Times are bounded so that sums of them cannot overflow.
pub fn parse_time(text: &str) -> Result<Duration, String> {
    const TEN_YEARS: Duration = Duration::from_secs(10 * 366 * 86_400);
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let time = seconds.or_else(|| humantime::parse_duration(text).ok()).filter(|time| *time <= TEN_YEARS);
    time.ok_or_else(|| format!("`{text}` is not a time; write 500ms, 30s, 5m or 2h"))
}

/// The first `most` items, and a count of the rest: `a, b and 7 more`.
pub fn first_few(items: impl IntoIterator<Item = impl AsRef<str>>, most: usize, separator: &str) -> String {
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(most).map(|item| item.as_ref().to_owned()).collect();
    match items.count() {
        0 => shown.join(separator),
        more => format!("{} and {more} more", shown.join(separator)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_read_and_print() {
        assert_eq!([grouped(0), grouped(999), grouped(2_250_000)], ["0", "999", "2,250,000"]);
        assert_eq!(
            [parse_size("64KiB"), parse_size("2MB"), parse_size("7")],
            [Ok(65536), Ok(2_000_000), Ok(7)]
        );
        for text in ["1.5s", "1.5", "1500ms"] {
            assert_eq!(parse_time(text), Ok(Duration::from_millis(1500)));
        }
        for text in ["", "-1", "soon", "1e30", "nan"] {
            assert!(parse_time(text).is_err(), "{text}");
        }
    }
}
