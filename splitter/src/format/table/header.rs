//! Which of a table's first rows are its header: the row of names, and any comments, titles and blank rows above it.
//!
//! A row of names gives itself away by text where the rows below have numbers. Where the evidence is missing or mixed,
//! nothing is guessed, since a wrong header would reach every run.

use marla_common::Error;

use super::rows::{FirstRows, Row};

/// How people write a value that is missing.
const MISSING: [&str; 9] = ["", "na", "n/a", "nan", "null", "none", "-", ".", "?"];

/// What a field holds, from least like a number to most.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum FieldKind {
    Words,
    /// A date, or a name with a serial number.
    WithDigits,
    Number,
}

fn field_kind(field: &str) -> Option<FieldKind> {
    let is_numeric = |character: char| character.is_ascii_digit() || "+-.,eE%$€£ '".contains(character);
    match field.contains(|character: char| character.is_ascii_digit()) {
        _ if MISSING.iter().any(|missing| field.eq_ignore_ascii_case(missing)) => None,
        false => Some(FieldKind::Words),
        true if field.chars().all(is_numeric) && !field.starts_with(['e', 'E']) => Some(FieldKind::Number),
        true => Some(FieldKind::WithDigits),
    }
}

/// Whether the row looks like column names that are numbers: years, or a series with even steps such as 10, 20, 30.
fn counts_up(row: &Row) -> bool {
    let numbers: Vec<i64> =
        row.fields.iter().skip(1).map_while(|field| field.parse::<i32>().ok().map(i64::from)).collect();
    let steps: Vec<_> = numbers.windows(2).map(|pair| pair[1] - pair[0]).collect();
    let are_years = numbers.iter().all(|number| (1800..2200).contains(number));
    numbers.len() + 1 == row.fields.len()
        && field_kind(&row.fields[0]).is_none_or(|first| first == FieldKind::Words)
        && steps.len() >= if are_years { 1 } else { 2 }
        && steps.iter().all(|&step| step > 0 && (are_years || step == steps[0]))
}

/// What a row appears to be, when it is compared with the rows below it.
#[derive(PartialEq)]
enum RowKind {
    Names,
    Data,
    /// Nothing tells, as when every row is text.
    Unknown,
    /// Some of its fields look like names, and others like data.
    Mixed,
}

/// What each column holds further down. The first third of the sampled rows is left out, in case the header reaches
/// into it.
struct Columns<'a> {
    values: Vec<FieldKind>,
    rows: Vec<&'a Row>,
}

impl<'a> Columns<'a> {
    fn below(sample: &'a FirstRows, first: usize) -> Self {
        let is_regular = |row: &&Row| row.is_content() && row.fields.len() == sample.width;
        let mut rows: Vec<_> = sample.rows[first + 1..].iter().filter(is_regular).collect();
        rows.drain(..rows.len() / 3);
        let value = |column: usize| {
            let values = rows.iter().filter_map(|row| field_kind(&row.fields[column]));
            values
                .reduce(|least, value| if value < least { value } else { least })
                .unwrap_or(FieldKind::Words)
        };
        Self { values: (0..sample.width).map(value).collect(), rows }
    }

    /// For each column whose data has digits: whether this row's field is less like a number than the data is.
    fn misfits(&self, row: &'a Row) -> impl Iterator<Item = bool> {
        let pairs = self.values.iter().zip(&row.fields).filter(|(column, _)| **column > FieldKind::Words);
        pairs.filter_map(|(column, field)| Some(field_kind(field)? < *column))
    }

    /// Whether the row has whole numbers in all the numeric columns, while no other row has a whole number there.
    /// Columns that are named 0, 1, 5 above fractional data look so.
    fn has_other_numbers(&self, row: &Row) -> bool {
        let is_whole = |row: &Row, column: usize| row.fields[column].parse::<u64>().is_ok();
        let mut numeric = (0..self.values.len()).filter(|&column| self.values[column] == FieldKind::Number);
        numeric.clone().count() > 1
            && numeric
                .all(|column| is_whole(row, column) && !self.rows.iter().any(|other| is_whole(other, column)))
    }

    fn kind_of(&self, row: &Row) -> RowKind {
        let is_number = |(column, field): (&FieldKind, &String)| {
            *column == FieldKind::Number && field_kind(field) == Some(FieldKind::Number)
        };
        let recurs = |(column, field): (usize, &String)| {
            !field.is_empty() && self.rows.iter().any(|other| other.fields.get(column) == Some(field))
        };
        let has_numbers = self.values.iter().zip(&row.fields).any(is_number);
        if counts_up(row) && !self.rows.iter().copied().any(counts_up) {
            RowKind::Names
        } else if self.misfits(row).any(|misfit| misfit) {
            if has_numbers { RowKind::Mixed } else { RowKind::Names }
        } else if has_numbers && self.has_other_numbers(row) {
            RowKind::Mixed
        } else if has_numbers || row.fields.iter().enumerate().all(recurs) {
            RowKind::Data
        } else {
            RowKind::Unknown
        }
    }
}

/// The reason why a table's header cannot be told from its data.
pub struct UnclearHeader {
    /// The row that may or may not be the header's last.
    row: usize,
    why: &'static str,
}

impl UnclearHeader {
    pub fn error(&self, sample: &FirstRows, name: &str) -> Error {
        let (number, text) = (self.row + 1, sample.rows[self.row].fields.join(", "));
        let otherwise =
            if self.row == 0 { "--no-header".into() } else { format!("--header-lines {}", self.row) };
        Error::invalid(format!("cannot tell where the header of {name} ends: line {number} ({text:.60}) {}", self.why))
            .hint(format!("every run gets the header; add --header-lines {number} if that line ends it, or {otherwise} if it is data"))
    }
}

/// The number of rows in the header.
pub fn count_rows(sample: &FirstRows, is_tabbed: bool) -> Result<usize, UnclearHeader> {
    let (rows, width) = (&sample.rows, sample.width);
    // A spreadsheet pads a title with separators.
    let is_title = |row: &Row| width > 1 && row.filled() == 1 && !row.fields[0].is_empty();
    let is_full = |row: &Row| row.is_content() && row.fields.len() >= width && !is_title(row);
    let Some(first) = rows.iter().position(is_full) else {
        return Ok(rows.iter().position(Row::is_content).map_or(rows.len(), |only| only + 1));
    };
    let columns = Columns::below(sample, first);
    let doubt = |row, why| Err(UnclearHeader { row, why });
    let above = first.checked_sub(1).map(|row| &rows[row]).filter(|row| row.filled() > 0);
    // numpy and PLINK write the names as a comment, and R leaves out the name of the first column.
    let are_names_above = above.is_some_and(|row| {
        row.fields.len() == width && row.filled() == width && (width > 1 || row.is_comment)
            || !row.is_comment && width > 2 && row.filled() == width - 1
    });
    let has_title = rows[..first].iter().any(Row::is_content);
    match columns.kind_of(&rows[first]) {
        RowKind::Names => {
            let following = (first + 1..).zip(&rows[first + 1..]).filter(|(_, row)| is_full(row));
            let mut odd = following.take_while(|(_, row)| columns.misfits(row).any(|misfit| misfit));
            match odd.find(|(_, row)| columns.misfits(row).all(|misfit| misfit)) {
                Some((row, _)) => doubt(row, "has no numbers either, like a row of names or units"),
                None => Ok(first + 1),
            }
        }
        RowKind::Mixed => doubt(first, "looks partly like the data below it, and partly not"),
        RowKind::Data if are_names_above || is_tabbed && !has_title => Ok(first),
        RowKind::Data => doubt(first, "looks like the data below it"),
        RowKind::Unknown if columns.rows.is_empty() => Ok(first + 1),
        RowKind::Unknown
            if are_names_above && width > 1
                || above.is_some_and(|row| !row.is_comment && row.filled() > 1) =>
        {
            doubt(first, "and the line above it could both be the names of the columns")
        }
        RowKind::Unknown if is_tabbed => {
            doubt(first, "could be names or data, and a TSV file need not have a header")
        }
        RowKind::Unknown => Ok(first + 1),
    }
}
