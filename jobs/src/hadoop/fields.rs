//! The fields of a key, as the options of Hadoop's partitioner and comparator name them.

use marla_common::{Error, Result};

use super::properties::Properties;

/// Where the nth field ends, counting from 1, if there are that many.
pub fn field_end(text: &[u8], separator: &[u8], field: usize) -> Option<usize> {
    match separator {
        [byte] => memchr::memchr_iter(*byte, text).chain([text.len()]).nth(field - 1),
        _ => memchr::memmem::find_iter(text, separator).chain([text.len()]).nth(field - 1),
    }
}

/// `-kF[.C][nr][,F[.C][nr]]`. Fields and characters count from 1; an end of 0 is the last.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Field {
    start: (usize, usize),
    end: (usize, usize),
    is_numeric: bool,
    is_reversed: bool,
}

impl Field {
    const WHOLE: Self = Self { start: (1, 1), end: (0, 0), is_numeric: false, is_reversed: false };

    /// `-k1,COUNT`
    pub fn first(count: usize) -> Self {
        Self { end: (count, 0), ..Self::WHOLE }
    }

    fn parse(text: &str) -> Option<Self> {
        let position = |text: &str, character| {
            let text = text.trim_end_matches(['n', 'r']);
            let (field, given) =
                text.split_once('.').map_or((text, None), |(field, character)| (field, Some(character)));
            Some((
                field.parse::<u16>().ok()?.into(),
                given.map_or(Ok(character), str::parse::<u32>).ok()? as usize,
            ))
        };
        let (start, end) = text.split_once(',').unwrap_or((text, "0"));
        let start = position(start, 1).filter(|&(field, character)| field > 0 && character > 0)?;
        Some(Self {
            start,
            end: position(end, 0)?,
            is_numeric: text.contains('n'),
            is_reversed: text.contains('r'),
        })
    }

    pub fn parse_all(properties: &Properties, name: &str) -> Result<Vec<Self>> {
        let options = properties.get(name).unwrap_or_default();
        let mistake = || {
            Error::invalid(format!("-D {name}={options}: those are not key options"))
                .hint("write them as -k1,1 -k2,2nr")
        };
        let (mut fields, mut global, mut words) =
            (Vec::new(), Self::WHOLE, options.trim_matches(['"', '\'']).split_whitespace());
        while let Some(word) = words.next() {
            match word.strip_prefix("-k") {
                Some(text) => fields.push(
                    Self::parse(if text.is_empty() { words.next().unwrap_or("") } else { text })
                        .ok_or_else(mistake)?,
                ),
                None if matches!(word, "-n" | "-r" | "-nr" | "-rn") => {
                    global.is_numeric |= word.contains('n');
                    global.is_reversed |= word.contains('r');
                }
                None => return Err(mistake()),
            }
        }
        for field in fields.iter_mut().filter(|field| !field.is_numeric && !field.is_reversed) {
            (field.is_numeric, field.is_reversed) = (global.is_numeric, global.is_reversed);
        }
        fields.extend((fields.is_empty() && !options.trim().is_empty()).then_some(global));
        Ok(fields)
    }

    pub fn of<'a>(&self, key: &'a [u8], separator: &[u8]) -> Option<&'a [u8]> {
        let start_of = |field: usize| match field {
            1 => Some(0),
            _ => field_end(key, separator, field - 1)
                .filter(|&end| end < key.len())
                .map(|end| end + separator.len()),
        };
        let start = Some(start_of(self.start.0)? + self.start.1 - 1).filter(|&start| start < key.len())?;
        let end = match self.end {
            (0, _) => None,
            (field, 0) => field_end(key, separator, field),
            (field, character) => start_of(field).map(|start| start + character),
        };
        Some(&key[start..end.unwrap_or(key.len()).clamp(start, key.len())])
    }

    /// Appends bytes that sort as the field does, and that no other field's begin with. A missing field is first.
    pub fn encode(&self, field: Option<&[u8]>, sortable: &mut Vec<u8>) {
        let start = sortable.len();
        match field {
            None => sortable.push(0),
            Some(text) if self.is_numeric => encode_number(text, sortable),
            Some(text) => {
                sortable.push(1);
                text.iter()
                    .for_each(|&byte| if byte == 0 { sortable.extend([0, 1]) } else { sortable.push(byte) });
                sortable.extend([0, 0]);
            }
        }
        if self.is_reversed {
            invert(&mut sortable[start..]);
        }
    }
}

fn invert(bytes: &mut [u8]) {
    bytes.iter_mut().for_each(|byte| *byte = !*byte);
}

/// The decimal number that the text starts with, exactly; no number is 0.
fn encode_number(text: &[u8], sortable: &mut Vec<u8>) {
    let digits = |text: &[u8]| text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    let (whole, rest) = unsigned.split_at(digits(unsigned));
    let whole = &whole[whole.iter().take_while(|&&digit| digit == b'0').count()..];
    let fraction = rest.strip_prefix(b".").map_or(&[][..], |rest| &rest[..digits(rest)]);
    let fraction = &fraction[..fraction.iter().rposition(|&digit| digit != b'0').map_or(0, |last| last + 1)];
    if whole.is_empty() && fraction.is_empty() {
        return sortable.push(0x80);
    }
    let start = sortable.len();
    [&[0x81], &(whole.len() as u32).to_be_bytes()[..], whole, fraction, &[0]]
        .iter()
        .for_each(|part| sortable.extend_from_slice(part));
    if unsigned.len() < text.len() {
        invert(&mut sortable[start..]);
    }
}
