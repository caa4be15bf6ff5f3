//! A movie line: `movie:user_rating,user_rating,…`, with ratings from 1 to 5.

use super::fields::{content, split_first};
use crate::api::Result;

const FORM: &str =
    "a line must be movie:user_rating,user_rating,… with ratings from 1 to 5 and no space in a user";

pub struct Movie<'a> {
    pub name: &'a [u8],
    pub reviews: &'a [u8],
}

pub struct Review<'a> {
    pub user: &'a [u8],
    /// The rating as it is written: one digit.
    pub digit: &'a [u8],
}

/// A user's name may hold no space, because a centroid's line lists users and separates its fields with spaces.
fn is_a_word(user: &[u8]) -> bool {
    !user.is_empty() && !user.iter().any(u8::is_ascii_whitespace)
}

impl Review<'_> {
    pub fn rating(&self) -> u64 {
        u64::from(self.digit[0] - b'0')
    }
}

impl<'a> Movie<'a> {
    /// `None` for a blank line.
    pub fn parse(line: &'a [u8]) -> Result<Option<Self>> {
        let Some(line) = content(line)? else { return Ok(None) };
        let (name, reviews) = split_first(line, b':').filter(|(name, _)| !name.is_empty()).ok_or(FORM)?;
        Ok(Some(Self { name, reviews }))
    }

    /// Visits each review. A movie without any is an error, so `visit` is called at least once on success.
    #[inline]
    pub fn for_each_review(&self, mut visit: impl FnMut(Review<'a>)) -> Result {
        let mut start = 0;
        for end in memchr::memchr_iter(b',', self.reviews).chain([self.reviews.len()]) {
            match self.reviews[start..end].trim_ascii() {
                review @ [user @ .., b'_', b'1'..=b'5'] if is_a_word(user) => {
                    visit(Review { user, digit: &review[review.len() - 1..] })
                }
                other => {
                    let other = String::from_utf8_lossy(other);
                    return Err(format!("`{other:.40}` is not a review; {FORM}").into());
                }
            }
            start = end + 1;
        }
        Ok(())
    }
}
