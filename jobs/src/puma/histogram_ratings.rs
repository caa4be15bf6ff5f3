//! Counts the reviews by rating, and writes lines `rating⇥count`.

use super::fields::write_count;
use super::movie::Movie;
use crate::api::{Emitter, Job, MapReduce, Output, Result, Values};

pub fn job() -> Job {
    Job::new("histogram-ratings", "Count the movies' reviews by rating", |_| Ok(HistogramRatings))
}

struct HistogramRatings;

impl MapReduce for HistogramRatings {
    fn map(&self, line: &[u8], out: &mut Emitter<'_>) -> Result {
        let Some(movie) = Movie::parse(line)? else { return Ok(()) };
        movie.for_each_review(|review| out.emit(review.digit, b""))
    }

    fn reduce(&self, rating: &[u8], values: &mut Values<'_>, out: &mut Output<'_>) -> Result {
        write_count(rating, values, out)
    }
}
